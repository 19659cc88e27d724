"""Copies the journal to a sweep's storage in the background, so that training doesn't wait.

Lines go to the storage first and to the local file afterwards. So no reader of that file, such as
MLflow's helper, sees a trial that would be lost along with the head node.

Objects can't be appended to, so the journal is stored in pieces named ``<generation>-<offset>``.
Each driver starts a new generation, which makes any late write by the previous driver harmless.
"""

import operator
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path

from sweeps.store.journal import Writer
from sweeps.store.lease import RENEW_SECONDS, Lease
from trainables.atomic import atomic_write
from trainables.storage import StoragePath

_BATCH_SECONDS = 1.0
_ACTIONS_AT_ONCE = 48
"""After this many deletes, the lease is renewed and new lines are sent before any more."""


def _pieces(folder: StoragePath) -> list[tuple[int, int]]:
    found = (re.fullmatch(r"(\d+)-(\d+)", name) for name in folder.names())
    return sorted((int(match[1]), int(match[2])) for match in found if match)


def read_journal(storage: StoragePath) -> bytes:
    folder = storage / "journal"
    while True:
        pieces, content = _pieces(folder), bytearray()
        latest = max((generation for generation, offset in pieces if not offset), default=0)
        try:
            for generation, offset in pieces:
                if generation == latest and offset <= len(content):
                    piece = (folder / f"{generation}-{offset}").read()
                    content[offset : offset + len(piece)] = piece
        except FileNotFoundError:  # a running driver has merged the piece since it was listed
            continue
        return bytes(content)


class Mirror(Writer):
    """Writes in a thread, so `append` returns at once and a later call raises any failure."""

    def __init__(self, path: Path, storage: StoragePath, lease: Lease) -> None:
        super().__init__(path)
        self._folder, self._lease = storage / "journal", lease
        content, earlier = read_journal(storage), _pieces(self._folder)
        self._generation = max((generation for generation, _ in earlier), default=0) + 1
        self._offsets, self._size = [0], len(content)
        self._piece(0).write(content, durably=True)
        with atomic_write(path) as partial:
            partial.write_bytes(content)
        for generation, offset in earlier:
            (self._folder / f"{generation}-{offset}").delete()
        self._changed = threading.Condition()
        self._lines: list[bytes] = []
        self._actions: list[Callable[[], None]] = []
        self._error: Exception | None = None
        self._flush_now = self._closed = False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def append(self, offset: int, content: bytes) -> None:
        with self._changed:
            self._raise()
            self._lines.append(content)

    def once_durable(self, action: Callable[[], None]) -> None:
        with self._changed:
            self._actions.append(action)

    def flush(self) -> None:
        """Wait for the lines alone. Only `close` waits for the actions too."""
        with self._changed:
            self._flush_now = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._error or not self._lines)
            self._raise()

    def close(self) -> None:
        with self._changed:
            self._closed = self._flush_now = True
            self._changed.notify_all()
        self._thread.join()

    def _raise(self) -> None:
        if self._error:
            raise self._error

    def _serve(self) -> None:
        renewed, is_last = time.monotonic(), False
        while not is_last:
            with self._changed:
                self._changed.wait_for(lambda: self._flush_now, _BATCH_SECONDS)
                lines, actions = list(self._lines), self._actions[:_ACTIONS_AT_ONCE]
                del self._actions[:_ACTIONS_AT_ONCE]
                self._flush_now = bool(self._actions)
                is_last = self._closed and not self._actions
            try:
                if lines or actions or time.monotonic() - renewed > RENEW_SECONDS - _BATCH_SECONDS:
                    self._lease.keep()
                    renewed = time.monotonic()
                self._push(b"".join(lines))
                with self._changed:
                    del self._lines[: len(lines)]
                    self._changed.notify_all()
                self._folder.each(operator.call, actions)
            except Exception as error:
                with self._changed:
                    self._error, is_last = error, True
                    self._changed.notify_all()

    def _push(self, content: bytes) -> None:
        """Upload a piece, merged with earlier ones that are no larger, so that pieces stay few."""
        if not content:
            return
        start, end, merged = self._size, self._size + len(content), []
        while self._offsets and start - self._offsets[-1] <= end - start:
            merged.append(start := self._offsets.pop())
        with self.path.open("rb") as file:
            file.seek(start)
            self._piece(start).write(file.read(self._size - start) + content, durably=True)
        super().append(self._size, content)
        self._size = end
        self._offsets.append(start)
        for offset in merged[:-1]:
            self._piece(offset).delete()

    def _piece(self, offset: int) -> StoragePath:
        return self._folder / f"{self._generation}-{offset}"
