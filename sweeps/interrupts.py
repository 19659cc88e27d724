"""Turns Ctrl-C and SIGTERM into a request to stop cleanly."""

import signal
import threading
from types import FrameType
from typing import Any, Self

from trainables.errors import InputError

if not hasattr(signal, "SIGHUP"):
    raise InputError(
        "semisweep trains on Linux and macOS. On Windows, run it in WSL: `wsl --install`."
    )
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupts:
    """Records a request to stop. A second Ctrl-C raises at once, losing no more than a kill."""

    def __init__(self) -> None:
        self.requested = False
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            # Tune replaces the SIGUSR1 handler and never restores it.
            self._previous = {sig: signal.getsignal(sig) for sig in (*_SIGNALS, signal.SIGUSR1)}
        self.claim()
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def claim(self) -> None:
        """Install the handlers. Call this again after ``ray.init``, which takes over SIGTERM."""
        for number in _SIGNALS if self._previous else ():
            # Under nohup, SIGHUP must stay ignored.
            if number != signal.SIGHUP or self._previous[number] != signal.SIG_IGN:
                signal.signal(number, self._handle)

    def _handle(self, number: int, _frame: FrameType | None) -> None:
        if self.requested and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.requested = True
