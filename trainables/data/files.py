"""Files at a path, or at any URI that pyarrow knows."""

import os
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow.fs

from trainables.data.overlay import local_path

IMAGES = frozenset(
    {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
)
CLIPS = frozenset({".wav", ".flac", ".ogg", ".opus", ".mp3", ".aiff"})


@dataclass(frozen=True, slots=True)
class File:
    filesystem: pyarrow.fs.FileSystem
    info: pyarrow.fs.FileInfo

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

    def changed_ns(self) -> int | None:
        """A copy can keep a file's old modification time, but not its inode's."""
        if self.filesystem.type_name == "local":
            return os.stat(self.path).st_ctime_ns  # noqa: PTH116 (a Path for each file is slow)
        return self.info.mtime_ns

    def open(self) -> Any:
        """For random access."""
        return self.filesystem.open_input_file(self.path)

    def stream(self) -> Any:
        """The content in order, decompressed if the name says that it is compressed."""
        return self.filesystem.open_input_stream(self.path)

    def read(self) -> bytes:
        with self.stream() as stream:
            return bytes(stream.read())

    def beside(self, location: str) -> "File":
        """What a line of this file means by ``location``."""
        if "://" in location:
            return file_at(location)
        path = str(PurePosixPath(self.path).parent / location.replace("\\", "/"))
        if location.startswith("/") and self.filesystem.type_name == "local":
            path = local_path(path)
        return File(self.filesystem, self.filesystem.get_file_info(path))

    def contents(self) -> dict[str, "File"]:
        """A folder's files at any depth, by relative path, less hidden ones and system litter."""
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
        filesystem, path = pyarrow.fs.FileSystem.from_uri(location)
    else:
        filesystem, path = pyarrow.fs.LocalFileSystem(), local_path(str(Path(location).absolute()))
    return File(filesystem, filesystem.get_file_info(path))


def suffix_of(path: str) -> str:
    name = path.lower().removesuffix(".gz").rpartition("/")[2]
    return name[name.rfind(".") :] if "." in name else ""
