"""Writes a local file whole or not at all."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_write(path: Path, one_writer: bool = True) -> Iterator[Path]:
    """Yields a scratch path whose content then takes the place of ``path`` in one step.

    One writer reuses its scratch path, so kills leave no growing litter. Several need one each.
    """
    own = "" if one_writer else f".{secrets.token_hex(4)}"
    partial = path.with_name(f".{path.name}{own}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
