"""Caches decoded data on disk by content and settings. Deleting any of it costs only time."""

import hashlib
import json
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from trainables.data.files import File, are_listed
from trainables.errors import InputError
from trainables.remote import overlapped

_VERSION = 4
"""Increase this whenever the same files and settings would be decoded differently."""
_BLOCK_BYTES = 1 << 22
_CLOCK_SECONDS = 60
"""A store's clock may be this far behind ours."""


class UnwritableCache(InputError):
    pass


class Track(Protocol):
    def __call__[T](self, items: Iterable[T], total: int, description: str) -> Iterable[T]:
        """Yield ``items`` unchanged while showing progress."""


def untracked[T](items: Iterable[T], total: int, description: str) -> Iterable[T]:
    return items


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def _begun(file: File) -> tuple[int, bytes, Any]:
    """Return a file's size, its first block, and the open rest of it."""
    stream = file.open()
    return file.info.size, stream.read(min(_BLOCK_BYTES, file.info.size + 1)), stream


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
        opened = (overlapped if files and files[0].is_remote else map)(_begun, files)
        for size, block, stream in (
            self.track(opened, len(files), "Reading") if len(files) > 100 else opened
        ):
            with stream:
                content.update(size.to_bytes(8) + block)
                while block := stream.read(min(_BLOCK_BYTES, size + 1)):
                    content.update(block)
        key = content.hexdigest()
        # Don't save the hash of a new file, which could change again with the same timestamp.
        if all(changed and changed < time.time_ns() - 2e9 for _, _, changed in stats):
            with suppress(OSError):
                memo.parent.mkdir(parents=True, exist_ok=True)
                memo.write_text(key)
        return key

    def files_key(self, files: Sequence[File]) -> str:
        """Return a key that changes when the files do. Remote files are not read for it."""
        if not are_listed(files):
            return self.content_key(files)
        stamps = [file.stamp() for file in files]
        if max(seconds for *_, seconds in stamps) > time.time() - _CLOCK_SECONDS:
            time.sleep(1)  # What is read after this can't be replaced within its stamp's second.
        return digest(stamps)

    def entry_name(self, key: str) -> str:
        return f"{key}-{_VERSION}"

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

    def add_once(self, key: str, fill: Callable[[Path], None]) -> Path:
        """Return a large entry. One process fills it, in place of any that was killed doing so."""
        if entry := self.get(key):
            return entry
        with self.locked(key):
            if not self.get(key):
                partial = self.root / f".partial-{key}"
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                try:
                    fill(partial)
                    partial.rename(self._path(key))
                finally:
                    shutil.rmtree(partial, ignore_errors=True)
        return self._path(key)

    def locked(self, name: str) -> AbstractContextManager[Any]:
        from filelock import FileLock  # An export that only predicts need not have it.

        self.require_writable()
        return FileLock(self.root / f".{name}.lock")

    def require_writable(self) -> None:
        self.scratch().cleanup()

    def _path(self, key: str) -> Path:
        return self.root / self.entry_name(key)

    def _alias_path(self, key: str) -> Path:
        return self._path(key).with_suffix(".alias")
