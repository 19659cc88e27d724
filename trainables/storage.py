"""This module reads and writes a sweep's files, on a disk or in an object store."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pyarrow as pa
import pyarrow.fs

from trainables.atomic import atomic_write
from trainables.remote import open_uri, overlapped

PATIENCE_SECONDS = 120.0
"""An outage is waited out for this long from its first failure, but only if the store has answered
before."""
_answered: set[str] = set()


@cache
def _connect(root: str) -> tuple[Any, str]:
    if "://" not in root:
        return pyarrow.fs.LocalFileSystem(), root
    try:
        return open_uri(root)
    except pa.ArrowException as error:
        raise OSError(str(error)) from None


@dataclass(frozen=True)
class StoragePath:
    """This names a file or folder under ``root``, a path or a URI. `write` is atomic."""

    root: str
    parts: tuple[str, ...] = ()

    @classmethod
    def of(cls, location: "StoragePath | Path | str") -> "StoragePath":
        return location if isinstance(location, StoragePath) else cls(os.fspath(location))

    def __truediv__(self, name: str) -> "StoragePath":
        return StoragePath(self.root, (*self.parts, name))

    def __str__(self) -> str:
        if "://" not in self.root:
            return str(Path(self.root, *self.parts))
        base, mark, query = self.root.partition("?")
        return "/".join([base.rstrip("/"), *map(quote, self.parts)]) + mark + query

    def trust(self) -> None:
        """Wait out this store's outages from now on, because it has answered another process."""
        _answered.add(self.root)

    def each[T, R](self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Do ``work`` in this folder for each item, many at a time if it is in an object store."""
        return list((overlapped if "://" in self.root else map)(work, items))

    def exists(self) -> bool:
        info = self._retry(lambda store, path: store.get_file_info(path))
        return bool(info.type != pyarrow.fs.FileType.NotFound)

    def names(self) -> list[str]:
        """List the files in this folder at any depth, as paths relative to it."""

        def listed(store: Any, path: str) -> list[str]:
            selector = pyarrow.fs.FileSelector(path, allow_not_found=True, recursive=True)
            return [i.path[len(path) + 1 :] for i in store.get_file_info(selector) if i.is_file]

        return self._retry(listed)

    def read(self) -> bytes:
        return self.read_with(lambda file: bytes(file.read()))

    def read_with[T](self, reader: Callable[[Any], T]) -> T:
        """Hand ``reader`` this file, open for random access. After an outage it is called again."""

        def read(store: Any, path: str) -> T:
            with store.open_input_file(path) as file:
                return reader(file)

        return self._retry(read)

    def write(self, content: bytes, durably: bool = False) -> None:
        """Write atomically. With ``durably``, survive a power cut, as object stores always do."""

        def write(store: Any, path: str) -> None:
            if store.type_name != "local":
                with store.open_output_stream(path, compression=None) as stream:
                    stream.write(content)
                return
            target = Path(path)
            target.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(target, one_writer=False) as partial, partial.open("wb") as file:
                file.write(content)
                if durably:
                    file.flush()
                    os.fsync(file.fileno())

        self._retry(write)

    def upload(self, folder: Path) -> None:
        """Copy a local folder's files here, however large. An interrupted copy stays incomplete."""

        def upload(store: Any, path: str) -> None:
            store.create_dir(path)
            pyarrow.fs.copy_files(str(folder), path, destination_filesystem=store)

        self._retry(upload)

    def download(self, folder: Path) -> None:
        self._retry(lambda store, p: pyarrow.fs.copy_files(p, str(folder), source_filesystem=store))

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            self._retry(lambda store, path: store.delete_file(path))

    def delete_folder(self) -> None:
        if self.exists():
            self._retry(lambda store, path: store.delete_dir(path))

    def _retry[T](self, action: Callable[[Any, str], T]) -> T:
        store, base = _connect(self.root)
        deadline = None
        while True:
            try:
                result = action(store, "/".join([base.rstrip("/"), *self.parts]))
            except FileNotFoundError:
                raise
            except pa.ArrowInvalid as error:
                raise OSError(f"{self}: {error}") from None
            except OSError:
                deadline = deadline or time.monotonic() + PATIENCE_SECONDS * (
                    self.root in _answered
                )
                if store.type_name == "local" or time.monotonic() >= deadline:
                    raise
                time.sleep(1)
            else:
                _answered.add(self.root)
                return result
