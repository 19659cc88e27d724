"""Gives access to files at a local path, or at any URI that pyarrow supports."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow.fs

from trainables.data.overlay import local_path
from trainables.remote import open_uri

IMAGES = frozenset(
    {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
)
CLIPS = frozenset({".wav", ".flac", ".ogg", ".opus", ".mp3", ".aiff"})


@dataclass(frozen=True, slots=True)
class File:
    filesystem: pyarrow.fs.FileSystem
    info: pyarrow.fs.FileInfo

    @classmethod
    def at(cls, filesystem: Any, path: str) -> "File":
        return cls(filesystem, filesystem.get_file_info(path))

    @property
    def path(self) -> str:
        return str(self.info.path)

    @property
    def suffix(self) -> str:
        return suffix_of(self.path)

    @property
    def exists(self) -> bool:
        return bool(self.info.type != pyarrow.fs.FileType.NotFound)

    @property
    def is_folder(self) -> bool:
        return bool(self.info.type == pyarrow.fs.FileType.Directory)

    @property
    def is_remote(self) -> bool:
        return bool(self.filesystem.type_name != "local")

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.filesystem, self.path, self.info.size)

    def stamp(self) -> tuple[str, str, int, int]:
        """Return what a listing tells of a remote file. Not every answer has fractional seconds."""
        return self.filesystem.type_name, self.path, self.info.size, self.info.mtime_ns // 10**9

    def changed_ns(self) -> int | None:
        """Return when the file last changed. Locally, use ctime, because a copy can keep mtime."""
        if not self.is_remote:
            return os.stat(self.path).st_ctime_ns  # noqa: PTH116 (making a Path is slow)
        return self.info.mtime_ns

    def open(self) -> Any:
        """Open the file for random access."""
        return self.filesystem.open_input_file(self.path)

    def stream(self) -> Any:
        """Open the file for sequential reading, decompressing it if its suffix calls for that."""
        return self.filesystem.open_input_stream(self.path)

    def read(self) -> bytes:
        with self.stream() as stream:
            return bytes(stream.read())

    def beside(self, location: str) -> "File":
        """Resolve a path or URI listed in this file. Relative paths start from its folder."""
        return file_at(location) if "://" in location else File.at(*self.place_of(location))

    def place_of(self, location: str) -> tuple[Any, str]:
        """Return the file system and the path that `beside` looks at for a path."""
        path = str(PurePosixPath(self.path).parent / location.replace("\\", "/"))
        if self.is_remote:
            path = os.path.normpath(path)  # An object store knows no "..".
        elif location.startswith("/"):
            path = local_path(path)
        return self.filesystem, path

    def subfolders(self) -> list[str]:
        """Return the names of the folders directly within this one."""
        entries = self.filesystem.get_file_info(pyarrow.fs.FileSelector(self.path, True))
        names = (entry.base_name for entry in entries if not entry.is_file)
        return sorted(name for name in names if not name.startswith("."))

    def contents(self) -> dict[str, "File"]:
        """Return a folder's files at any depth by relative path, except hidden and system ones."""
        found = self.filesystem.get_file_info(pyarrow.fs.FileSelector(self.path, recursive=True))
        start = len(self.path.rstrip("/")) + 1
        named = {info.path[start:]: info for info in found if info.is_file}
        return {
            name: File(self.filesystem, named[name])
            for name in sorted(named)
            if "/." not in f"/{name}" and "__MACOSX/" not in name
        }


def file_at(location: str) -> File:
    if "://" in location:
        return File.at(*open_uri(location))
    return File.at(pyarrow.fs.LocalFileSystem(), local_path(str(Path(location).absolute())))


def are_listed(files: Sequence[File]) -> bool:
    """Return whether all the files are remote, and can be known by their `File.stamp`."""
    return all(file.is_remote and file.info.mtime_ns is not None for file in files)


def _unpickled(filesystem: Any, path: str, size: int) -> File:
    return File(filesystem, pyarrow.fs.FileInfo(path, pyarrow.fs.FileType.File, size=size))


def suffix_of(path: str) -> str:
    name = path.lower().removesuffix(".gz").rpartition("/")[2]
    return name[name.rfind(".") :] if "." in name else ""
