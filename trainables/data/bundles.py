"""Zips local files for another machine, and makes them readable there by their old paths."""

import hashlib
import io
import os
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from trainables.data.cache import Cache
from trainables.data.overlay import ROOTS, local_path


def zip_files(paths: Iterable[str]) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for path in sorted({os.path.normpath(path) for path in paths}):
            entry = zipfile.ZipInfo(path.lstrip("/"))  # It is undated, so equal files zip alike.
            is_dense = path.endswith((".safetensors", ".parquet"))
            method = zipfile.ZIP_STORED if is_dense else archive.compression
            archive.writestr(entry, Path(local_path(path)).read_bytes(), method, 1)
    return content.getvalue()


@contextmanager
def unzipped(content: bytes | None, cache_folder: Path) -> Iterator[None]:
    """Within the block, redirect the paths that `zip_files` put in ``content`` to its copies."""
    if not content:
        yield
        return
    root = extracted(content, cache_folder)
    ROOTS.append(root)
    try:
        yield
    finally:
        ROOTS.remove(root)


def extracted(content: bytes, cache_folder: Path) -> Path:
    """Return a folder in the cache that holds a zip's files."""
    cache, key = Cache(cache_folder), hashlib.sha256(content).hexdigest()[:32]
    return cache.get(key) or cache.add(key, zipfile.ZipFile(io.BytesIO(content)).extractall)
