"""``semisweep logs`` prints a sweep's output."""

import time
from collections.abc import Iterator

from sweeps.commands.lookup import SweepName, find_sweep
from sweeps.store.folder import Folder


def logs(sweep: SweepName, *, follow: bool = False, address: str | None = None) -> Iterator[str]:
    """The lines that it has printed and, with ``follow``, those to come until it ends."""
    found = find_sweep(sweep, address)
    return _local_logs(found, follow) if isinstance(found, Folder) else found.logs(follow)


def _local_logs(folder: Folder, follow: bool) -> Iterator[str]:
    shown = 0
    while True:
        goes_on = follow and folder.is_running()
        if folder.log.exists():
            with folder.log.open("rb") as file:
                file.seek(shown)
                *lines, _unfinished = file.read().split(b"\n")
            shown += sum(len(line) + 1 for line in lines)
            yield from (line.decode(errors="replace") for line in lines)
        if not goes_on:
            return
        time.sleep(0.5)
