"""Carries a Ray job's events to its client, in a file of JSON lines that hold a kind and a text.

The kinds are ``stage``, ``say``, ``warn`` and ``error``. The Ray job's log is only for people.
"""

import json
from contextlib import suppress
from pathlib import Path

from dashboards.live import PlainView

Event = tuple[str, str]


def parse_events(content: bytes) -> list[Event]:
    """Parse the whole lines of a file that may still be growing."""
    return [tuple(json.loads(line)) for line in content.split(b"\n")[:-1]]


class EventView(PlainView):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    def emit(self, kind: str, text: str) -> None:
        with suppress(OSError), self._path.open("a") as file:
            print(json.dumps([kind, text]), file=file)

    def reached(self, stage: str) -> None:
        self.emit("stage", stage)

    def say(self, line: str) -> None:
        super().say(line)
        self.emit("say", line)

    def warn(self, message: str) -> None:
        super().warn(message)
        self.emit("warn", message)
