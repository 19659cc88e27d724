"""Caches decoded data on disk by content and settings. Deleting any of it costs only time."""

import hashlib
import json
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from trainables.data.files import File
from trainables.errors import InputError

_VERSION = 4
"""Increase this whenever the same files and settings would be decoded differently."""


class UnwritableCache(InputError):
    pass


class Track(Protocol):
    def __call__[T](self, items: Iterable[T], total: int, description: str) -> Iterable[T]:
        """Yield ``items`` unchanged while showing progress."""


def untracked[T](items: Iterable[T], total: int, description: str) -> Iterable[T]:
    return items


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Cache:
    root: Path
    track: Track = untracked

    def content_key(self, files: Sequence[File]) -> str:
        """Hash the files' contents, reusing the last hash if their sizes and times are the same."""
        stats = [(file.path, file.info.size, file.changed_ns()) for file in files]
        memo = self.root / "hashes" / digest(stats)
        with suppress(OSError):
            if key := memo.read_text():
                return key
        content = hashlib.sha256()
        for file in self.track(files, len(files), "Reading") if len(files) > 100 else files:
            content.update(file.info.size.to_bytes(8))
            with file.open() as stream:
                while block := stream.read(min(1 << 22, file.info.size + 1)):
                    content.update(block)
        key = content.hexdigest()
        # Don't save the hash of a new file, which could change again with the same timestamp.
        if all(changed and changed < time.time_ns() - 2e9 for _, _, changed in stats):
            with suppress(OSError):
                memo.parent.mkdir(parents=True, exist_ok=True)
                memo.write_text(key)
        return key

    def get(self, key: str) -> Path | None:
        with suppress(OSError):
            key = self._alias_path(key).read_text() or key
        return self._path(key) if self._path(key).exists() else None

    def alias(self, other: str, key: str) -> None:
        """Make ``other`` a second key for the entry stored under ``key``."""
        if other != key:
            with suppress(OSError):
                self._alias_path(other).write_text(key)

    def scratch(self) -> tempfile.TemporaryDirectory[str]:
        """Return a temporary folder from which files can be moved into an entry."""
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            return tempfile.TemporaryDirectory(prefix=".partial-", dir=self.root)
        except OSError as error:
            raise UnwritableCache(
                f"{self.root}: can't be written: {error.strerror}. Decoded data is kept there, so "
                "set SEMISWEEP_HOME to a folder that can."
            ) from None

    def add(self, key: str, fill: Callable[[Path], None]) -> Path:
        """Create an entry with ``fill``. This is atomic, even if several processes try at once."""
        with self.scratch() as scratch:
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
