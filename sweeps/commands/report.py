"""``semisweep report`` writes the HTML report of one sweep or several."""

import os
from pathlib import Path

from dashboards.live import View
from sweeps.commands.lookup import SweepName, find_sweep
from sweeps.results.report import open_source, write_report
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
        if isinstance(each, Folder):
            sources.append(open_source(each))
            continue
        request = {"action": "fetch", "files": ["summary.json", "spec.yaml", "journal.log"]}
        with each.run_command(request, View()) as files:
            sources.append(open_source(Folder(files)))
    path.parent.mkdir(parents=True, exist_ok=True)
    write_report(sources, path)
    return path.absolute()


def _default_path(folder: Folder) -> Path:
    is_writable = os.access(folder.path, os.W_OK, effective_ids=True)
    return folder.report if is_writable else Path(f"{read_stored(folder.spec).id}.html")
