"""Optuna's journal file, for one writer that commits in groups.

Optuna's own backend takes a lock and syncs the disk for every parameter and attribute, and can't
append after a line that a kill or a full disk cut short. The file's format is the same.
"""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from optuna.storages.journal import BaseJournalBackend

from trainables.errors import InputError


class Journal(BaseJournalBackend):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._size = 0
        """The bytes of the file that have been read or written: whole lines only."""
        self._first = 0
        self._logs: list[dict[str, Any]] = []
        """From number ``_first`` on. Those before it Optuna has already applied."""
        self._uncommitted: list[str] = []
        self.follow()

    def follow(self) -> list[dict[str, Any]]:
        """Take in the lines that the writer has added, and return them."""
        with self._path.open("rb") as file:
            file.seek(self._size)
            *lines, _unfinished = file.read().split(b"\n")
        added = []
        for number, line in enumerate(lines, self._first + len(self._logs) + 1):
            try:
                added.append(json.loads(line))
            except ValueError:
                raise InputError(f"{self._path}, line {number}: is damaged.") from None
        self._size += sum(len(line) + 1 for line in lines)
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
        """Make what was appended durable. After a failure it can be tried again."""
        if not self._uncommitted:
            return
        content = "".join(f"{line}\n" for line in self._uncommitted).encode()
        with self._path.open("r+b") as file:
            file.seek(self._size)
            file.write(content)
            file.truncate()
            file.flush()
            os.fsync(file.fileno())
        self._size += len(content)
        self._uncommitted.clear()
