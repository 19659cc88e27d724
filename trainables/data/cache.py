"""Decoded data on disk, keyed by content and settings. Deleting any of it costs only time."""

import hashlib
import json
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

from trainables.data.files import File

_VERSION = 2
"""Raise it whenever the same files and settings would be decoded differently."""
T = TypeVar("T")


class Track(Protocol):
    def __call__(self, items: Iterable[T], total: int, description: str) -> Iterable[T]:
        """Pass ``items`` through, showing how far they have come."""


def untracked(items: Iterable[T], total: int, description: str) -> Iterable[T]:
    return items


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Cache:
    root: Path
    track: Track = untracked

    def content_key(self, files: Sequence[File]) -> str:
        """A hash of what the files hold, remembered for as long as their sizes and times stay."""
        stats = [(file.path, file.info.size, file.changed_ns()) for file in files]
        memo = self.root / "hashes" / digest(stats)
        if memo.exists() and (key := memo.read_text()):
            return key
        content = hashlib.sha256()
        for file in self.track(files, len(files), "Reading") if len(files) > 100 else files:
            content.update(file.info.size.to_bytes(8))
            with file.open() as stream:
                while block := stream.read(min(1 << 22, file.info.size + 1)):
                    content.update(block)
        key = content.hexdigest()
        # A file written just now could change again within its clock's tick.
        if all(changed and changed < time.time_ns() - 2e9 for _, _, changed in stats):
            memo.parent.mkdir(parents=True, exist_ok=True)
            memo.write_text(key)
        return key

    def get(self, key: str) -> Path | None:
        with suppress(FileNotFoundError):
            key = self._alias_path(key).read_text() or key
        return self._path(key) if self._path(key).exists() else None

    def alias(self, other: str, key: str) -> None:
        """Lets ``other`` find the entry of ``key`` too."""
        if other != key:
            self._alias_path(other).write_text(key)

    def add(self, key: str, fill: Callable[[Path], None]) -> Path:
        """The entry appears whole or not at all, however many processes are making it."""
        self.root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=self.root) as scratch:
            entry = Path(scratch) / "entry"
            entry.mkdir()
            fill(entry)
            try:
                entry.rename(self._path(key))
            except OSError:
                if not self.get(key):
                    raise
        return self._path(key)

    def _path(self, key: str) -> Path:
        return self.root / f"{key}-{_VERSION}"

    def _alias_path(self, key: str) -> Path:
        return self._path(key).with_suffix(".alias")
