"""``semisweep logs`` prints a sweep's output."""

import time
from collections.abc import Iterator

from sweeps.commands.lookup import SweepName, find_sweep
from sweeps.store.folder import Folder


def logs(sweep: SweepName, *, follow: bool = False, address: str | None = None) -> Iterator[str]:
    """Yield the lines that a sweep has printed. With ``follow``, go on until it ends."""
    found = find_sweep(sweep, address)
    return _local_logs(found, follow) if isinstance(found, Folder) else found.logs(follow)


def _local_logs(folder: Folder, follow: bool) -> Iterator[str]:
    offset = 0
    while True:
        is_following = follow and folder.is_running()
        if folder.log.exists():
            with folder.log.open("rb") as file:
                file.seek(offset)
                *lines, _unfinished = file.read().split(b"\n")
            offset += sum(len(line) + 1 for line in lines)
            yield from (line.decode(errors="replace") for line in lines)
        if not is_following:
            return
        time.sleep(0.5)
