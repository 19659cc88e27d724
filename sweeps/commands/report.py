"""``semisweep report`` writes the HTML report of one sweep or several."""

import os
from pathlib import Path

from sweeps.commands.lookup import SweepName, find_sweep, readable
from sweeps.commands.status import state_of
from sweeps.results.report import Source, write_report
from sweeps.spec.loading import read_stored
from sweeps.store.folder import Folder
from trainables.errors import InputError


def report(
    *sweeps: SweepName, out: str | os.PathLike[str] | None = None, address: str | None = None
) -> Path:
    """Write one sweep's HTML report, or the comparison of several, and return its path."""
    found = [find_sweep(sweep, address) for sweep in sweeps]
    if not found:
        raise InputError("report: needs a sweep.")

    path = Path(out).expanduser() if out else Path("comparison.html")
    if not out and len(found) == 1:
        path = (
            _default_path(found[0]) if isinstance(found[0], Folder) else Path(f"{found[0].id}.html")
        )
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out: should be an .html file; found {path}")
    sources = []
    for each in found:
        state = state_of(each)
        with readable(each, "predictions.parquet") as folder:
            sources.append(Source.open(folder, state))
    path.parent.mkdir(parents=True, exist_ok=True)
    write_report(sources, path)
    return path.absolute()


def _default_path(folder: Folder) -> Path:
    is_writable = os.access(folder.path, os.W_OK, effective_ids=True)
    return folder.report if is_writable else Path(f"{read_stored(folder.spec).id}.html")
