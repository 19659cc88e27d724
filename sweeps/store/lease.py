"""Marks the one writer of a sweep's storage.

An object store has no locks and machines' clocks differ. So the writer rewrites the lease every few
seconds, and a rival takes over only after watching it stand still.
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
_LONG_DEAD_SECONDS = 900.0
"""Older than this by our own clock, a lease is not worth watching."""


class Lease:
    def __init__(self, storage: StoragePath, owner: str) -> None:
        """``owner`` is the same only for drivers that a file lock already keeps apart."""
        self._storage, self._place = storage, storage / "lease.json"
        self._owner, self._run, self._renewed = owner, secrets.token_hex(8), 0.0

    def acquire(self, say: Callable[[str], None], is_new: bool = False) -> None:
        seen = self._read()
        if self._is_anothers(seen, _LONG_DEAD_SECONDS):
            say(f"Waiting up to {EXPIRY_SECONDS:.0f} s, to be sure that its last driver has gone")
            deadline = time.monotonic() + EXPIRY_SECONDS
            while (now := self._read()) and time.monotonic() < deadline:
                if now != seen:
                    raise self._taken()
                time.sleep(0.5)
        self._write()
        if not is_new:
            time.sleep(0.5)  # of two that came at once, the later write stands
            if not self._is_ours():
                raise self._taken()

    def keep(self) -> None:
        """Call before each write to the storage, and every `RENEW_SECONDS`."""
        if not self._is_ours():
            raise OSError(f"Another driver has taken over {self._storage}")
        if time.monotonic() - self._renewed > RENEW_SECONDS / 2:
            self._write()

    def release(self) -> None:
        if self._is_ours():
            self._place.delete()

    def seems_taken(self) -> bool:
        """By the clocks, so for showing a status and never for deciding to write."""
        return self._is_anothers(self._read(), EXPIRY_SECONDS)

    def _is_anothers(self, seen: dict[str, Any], younger_than: float) -> bool:
        return bool(
            seen and seen["owner"] != self._owner and time.time() - seen["time"] < younger_than
        )

    def _taken(self) -> InputError:
        return InputError(f"{self._storage}: this sweep is already running, on another machine.")

    def _is_ours(self) -> bool:
        return self._read().get("run") == self._run

    def _read(self) -> dict[str, Any]:
        try:
            return json.loads(self._place.read())
        except FileNotFoundError:
            return {}

    def _write(self) -> None:
        lease = {"owner": self._owner, "run": self._run, "time": time.time()}
        self._place.write(json.dumps(lease).encode(), durably=True)
        self._renewed = time.monotonic()
