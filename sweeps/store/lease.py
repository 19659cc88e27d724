"""Ensures that only one driver at a time writes to a sweep's storage.

An object store has no locks, and machines' clocks differ. So the writer rewrites the lease every
few seconds, and another driver takes over only after seeing that it has stopped changing.
"""

import json
import secrets
import time
from collections.abc import Callable
from typing import Any

from trainables.errors import InputError
from trainables.storage import StoragePath

RENEW_SECONDS = 4.0
EXPIRY_SECONDS = 20.0
_STALE_SECONDS = 900.0
"""A lease that is older than this by the local clock is taken over without waiting."""


class Lease:
    def __init__(self, storage: StoragePath, owner: str) -> None:
        """``owner`` is the same only for drivers that a file lock already keeps apart."""
        self._storage, self._file = storage, storage / "lease.json"
        self._owner, self._run, self._renewed = owner, secrets.token_hex(8), 0.0

    def acquire(self, say: Callable[[str], None], is_new: bool = False) -> None:
        seen = self._read()
        if self._is_held_by_other(seen, _STALE_SECONDS):
            say(f"Waiting up to {EXPIRY_SECONDS:.0f} s, to be sure that its last driver has gone")
            deadline = time.monotonic() + EXPIRY_SECONDS
            while (now := self._read()) and time.monotonic() < deadline:
                if now != seen:
                    raise self._taken()
                time.sleep(0.5)
        self._write()
        if not is_new:
            time.sleep(0.5)  # if two drivers write at once, the later write wins
            if not self._is_ours():
                raise self._taken()

    def keep(self) -> None:
        """Check and renew the lease. Call this before each write, and every `RENEW_SECONDS`."""
        if not self._is_ours():
            raise OSError(f"Another driver has taken over {self._storage}")
        if time.monotonic() - self._renewed > RENEW_SECONDS / 2:
            self._write()

    def release(self) -> None:
        if self._is_ours():
            self._file.delete()

    def seems_taken(self) -> bool:
        """Guess from the clocks if another driver runs. Use it for a status, never to write."""
        return self._is_held_by_other(self._read(), EXPIRY_SECONDS)

    def _is_held_by_other(self, seen: dict[str, Any], max_age: float) -> bool:
        return bool(seen and seen["owner"] != self._owner and time.time() - seen["time"] < max_age)

    def _taken(self) -> InputError:
        return InputError(f"{self._storage}: this sweep is already running, on another machine.")

    def _is_ours(self) -> bool:
        return self._read().get("run") == self._run

    def _read(self) -> dict[str, Any]:
        try:
            return json.loads(self._file.read())
        except FileNotFoundError:
            return {}

    def _write(self) -> None:
        lease = {"owner": self._owner, "run": self._run, "time": time.time()}
        self._file.write(json.dumps(lease).encode(), durably=True)
        self._renewed = time.monotonic()
