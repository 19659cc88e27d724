"""Shows a running sweep, redrawn in place on a terminal and as plain lines elsewhere."""

import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import rich.progress
from rich.console import Console, Group
from rich.live import Live
from rich.markup import escape
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from dashboards.text import describe_counts, duration, number, score_text


@dataclass(frozen=True)
class Snapshot:
    total: int
    metric: str
    counts: Mapping[str, int]
    """This counts the ended trials in each state."""
    confirmed: tuple[int, int]
    """This holds the number of confirmation runs that have ended, and their total."""
    fraction: float
    seconds_left: float | None
    leaders: Sequence[tuple[int, float, Mapping[str, Any]]]
    """This holds each leading trial's number, validation score and searched values."""

    def headline(self) -> str:
        text = f"{sum(self.counts.values())}/{self.total} trials ({describe_counts(self.counts)})"
        if self.confirmed[1]:
            text += ", {}/{} confirmed".format(*self.confirmed)
        return f"{text}, about {duration(self.seconds_left)} left" if self.seconds_left else text

    def leading(self) -> tuple[list[str], list[list[str]]]:
        """Return the headings and the rows of the table of leaders."""
        names = list(self.leaders[0][2]) if self.leaders else []
        rows = [
            [str(trial), score_text(value, self.metric), *(number(params[name]) for name in names)]
            for trial, value, params in self.leaders
        ]
        return ["trial", "validation", *names], rows


class View:
    """Shows warnings and nothing else."""

    is_quiet = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def say(self, line: str) -> None:
        pass

    def show(self, snapshot: Snapshot) -> None:
        pass

    def advance(self, work: str, done: int, total: int) -> None:
        """Show how far some work before the trials has come."""

    def reached(self, stage: str) -> None:
        """Report a stage of the sweep, so that programs that follow it needn't parse its text."""

    def warn(self, message: str) -> None:
        with suppress(OSError):
            print(f"warning: {message}", file=sys.stderr, flush=True)


class PlainView(View):
    """Prints a line when more trials have ended, and once a minute while none does."""

    is_quiet = False

    def __init__(self) -> None:
        self._ended, self._work, self._last_printed = 0, "", time.monotonic()

    def say(self, line: str) -> None:
        self._write(line)

    def _write(self, line: str) -> None:
        with suppress(OSError):  # A closed pipe is no reason to stop training.
            print(line, flush=True)

    def show(self, snapshot: Snapshot) -> None:
        ended = sum(snapshot.counts.values()) + snapshot.confirmed[0]
        silence = time.monotonic() - self._last_printed
        if silence > 60 or (ended != self._ended and (silence > 2 or snapshot.fraction == 1)):
            best = [
                f"best validation {score_text(v, snapshot.metric)} (trial {n})"
                for n, v, _ in snapshot.leaders[:1]
            ]
            self._write("; ".join([f"{snapshot.fraction:4.0%}  {snapshot.headline()}", *best]))
            self._ended, self._last_printed = ended, time.monotonic()

    def advance(self, work: str, done: int, total: int) -> None:
        if work != self._work or done == total or time.monotonic() - self._last_printed > 15:
            self.say(f"{work}: {done:,} of {total:,}")
            self._work, self._last_printed = work, time.monotonic()


class Logged(PlainView):
    """Wraps another view and appends the plain lines to a file. Each warning is shown once."""

    def __init__(self, view: View, path: Path) -> None:
        super().__init__()
        self._view, self._path, self._warnings = view, path, set[str]()

    def __enter__(self) -> Self:
        self._view.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._view.__exit__()

    def say(self, line: str) -> None:
        self._view.say(line)
        self._write(line)

    def show(self, snapshot: Snapshot) -> None:
        self._view.show(snapshot)
        super().show(snapshot)

    def advance(self, work: str, done: int, total: int) -> None:
        self._view.advance(work, done, total)
        if done == total:
            self._write(f"{work}: {done:,} of {total:,}")

    def reached(self, stage: str) -> None:
        self._view.reached(stage)

    def warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            self._view.warn(message)
            self._write(f"warning: {message}")

    def _write(self, line: str) -> None:
        with suppress(OSError), self._path.open("a", -1, "utf-8", "backslashreplace") as file:
            print(line, file=file)


class TerminalView(View):
    is_quiet = False

    def __init__(self, console: Console) -> None:
        self._live = Live(Spinner("dots", "Starting"), console=console, refresh_per_second=4)

    def __enter__(self) -> Self:
        self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._live.stop()

    def say(self, line: str) -> None:
        with suppress(OSError):
            self._live.console.print(Text(line), soft_wrap=True)

    def show(self, snapshot: Snapshot) -> None:
        progress = Table.grid(padding=(0, 1))
        bar = ProgressBar(1, snapshot.fraction, width=20, pulse=not snapshot.fraction)
        progress.add_row(bar, Text(f"{snapshot.fraction:.0%}"), Text(snapshot.headline()))
        table = Table(box=None, pad_edge=False, padding=(0, 0, 0, 1))
        headings, rows = snapshot.leading()
        for heading in headings:
            table.add_column(Text(heading), justify="right", no_wrap=True)
        for cells in rows:
            table.add_row(*map(Text, cells))
        self._live.update(Group(progress, table) if snapshot.leaders else progress)

    def advance(self, work: str, done: int, total: int) -> None:
        progress, line = Table.grid(padding=(0, 1)), f"{work}: {done:,} of {total:,}"
        progress.add_row(ProgressBar(total, done, width=20, pulse=not done), Text(line))
        self._live.update(progress)
        if done == total:
            self.say(line)


def track[T](items: Iterable[T], total: int, description: str) -> Iterable[T]:
    """Show progress through ``items`` on standard error, so that JSON output stays clean."""
    console = Console(stderr=True)
    if not console.is_terminal:
        print(f"{description} ({total:,})", file=sys.stderr, flush=True)
        return items
    return rich.progress.track(items, escape(description), total, console=console, transient=True)
