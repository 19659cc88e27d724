"""Files that have travelled from another machine, and are still named by their paths there.

A spec, a manifest and an error message therefore read the same on both machines.
"""

import hashlib
import io
import os
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

_roots: list[Path] = []


def local(path: str) -> str:
    """Where the file that an absolute ``path`` names is on this machine."""
    for root in reversed(_roots):
        if (copy := root / os.path.normpath(path).lstrip("/")).exists():
            return str(copy)
    return path


def pack(paths: Iterable[str]) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for path in sorted({os.path.normpath(path) for path in paths}):
            entry = zipfile.ZipInfo(path.lstrip("/"))  # undated, so that equal files pack alike
            archive.writestr(entry, Path(local(path)).read_bytes(), archive.compression, 1)
    return content.getvalue()


@contextmanager
def unpacked(content: bytes | None, cache_folder: Path) -> Iterator[None]:
    """Inside, the files that `pack` made ``content`` of stand in for those at their paths."""
    if not content:
        yield
        return
    from trainables.data.cache import Cache

    cache, key = Cache(cache_folder), hashlib.sha256(content).hexdigest()[:32]
    root = cache.find(key) or cache.add(key, zipfile.ZipFile(io.BytesIO(content)).extractall)
    _roots.append(root)
    try:
        yield
    finally:
        _roots.remove(root)
