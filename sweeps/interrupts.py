"""Turns Ctrl-C and SIGTERM into a request to stop cleanly."""

import signal
import threading
from types import FrameType
from typing import Any, Self

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupts:
    """A second Ctrl-C raises KeyboardInterrupt at once, which loses no more than a kill would."""

    def __init__(self) -> None:
        self.requested = False
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            # Tune takes SIGUSR1 and never gives it back.
            self._before = {
                number: signal.getsignal(number) for number in (*_SIGNALS, signal.SIGUSR1)
            }
        self.claim()
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def claim(self) -> None:
        """Call again after ``ray.init``, which takes SIGTERM for itself."""
        for number in _SIGNALS if self._before else ():
            if number != signal.SIGHUP or self._before[number] != signal.SIG_IGN:  # under nohup
                signal.signal(number, self._handle)

    def _handle(self, number: int, _frame: FrameType | None) -> None:
        if self.requested and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.requested = True
