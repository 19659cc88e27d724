"""Implements Optuna's journal file for a single writer that commits lines in batches.

Optuna's own backend takes a lock and syncs the disk for every parameter and attribute, and can't
append after a line that a kill or a full disk cut short. The file's format is the same.
"""

import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from optuna.storages.journal import BaseJournalBackend

from trainables.errors import InputError


class Writer:
    """Makes a journal's lines durable, before `append` returns."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def append(self, offset: int, content: bytes) -> None:
        """Write ``content`` at ``offset``. The call can safely be repeated after a failure."""
        with self.path.open("r+b") as file:
            file.seek(offset)
            file.write(content)
            file.truncate()
            file.flush()
            os.fsync(file.fileno())

    def once_durable(self, action: Callable[[], None]) -> None:
        """Run ``action`` once everything appended so far is durable."""
        action()

    def flush(self) -> None:
        """Wait until everything appended so far is durable."""


class Journal(BaseJournalBackend):
    def __init__(self, writer: Writer) -> None:
        self._path, self._writer = writer.path, writer
        self.size = 0
        """This many bytes of the file have been read or written, counting whole lines only."""
        self._first = 0
        self._logs: list[dict[str, Any]] = []
        """These logs start at number ``_first``. Optuna has already applied the earlier ones."""
        self._uncommitted: list[str] = []
        self.follow()

    def follow(self) -> list[dict[str, Any]]:
        """Read the lines that the writer has added, and return them."""
        with self._path.open("rb") as file:
            file.seek(self.size)
            *lines, _unfinished = file.read().split(b"\n")
        added = []
        for number, line in enumerate(lines, self._first + len(self._logs) + 1):
            try:
                added.append(json.loads(line))
            except ValueError:
                raise InputError(f"{self._path}, line {number}: is damaged.") from None
        self.size += sum(len(line) + 1 for line in lines)
        self._logs += added
        return added

    def read_logs(self, log_number_from: int) -> Iterable[dict[str, Any]]:
        del self._logs[: log_number_from - self._first]
        self._first = log_number_from
        return list(self._logs)

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        lines = [json.dumps(log, separators=(",", ":")) for log in logs]
        self._uncommitted += lines
        self._logs += map(json.loads, lines)

    def commit(self) -> None:
        if not self._uncommitted:
            return
        content = "".join(f"{line}\n" for line in self._uncommitted).encode()
        self._writer.append(self.size, content)
        self.size += len(content)
        self._uncommitted.clear()
