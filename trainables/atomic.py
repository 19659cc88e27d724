import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_write(path: Path, one_writer: bool = True) -> Iterator[Path]:
    """Yield a temporary path, whose content then replaces ``path`` atomically.

    A single writer reuses one path, so killed processes leave no growing pile of files. Concurrent
    writers need a path each.
    """
    own = "" if one_writer else f".{secrets.token_hex(4)}"
    partial = path.with_name(f".{path.name}{own}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
