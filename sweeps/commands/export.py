"""``semisweep export`` fetches a trial's config and trained model."""

import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

from dashboards.live import PlainView, View
from sweeps.commands.lookup import SweepName, find_sweep
from sweeps.store import folder as folders
from sweeps.store.folder import Folder
from trainables.errors import InputError


def export(
    sweep: SweepName,
    *,
    out: str | os.PathLike[str] | None = None,
    trial: int | None = None,
    register: str | None = None,
    address: str | None = None,
    quiet: bool = True,
) -> Path | None:
    """Export the winner or a given ``trial`` to ``out``, to MLflow's model registry, or to both."""
    if not out and not register:
        raise InputError("--out: is required, unless --register is given.")
    target = Path(out).expanduser().absolute() if out else None
    if target and folders.is_occupied(target):
        raise InputError(f"{target}: holds something. --out takes a new or empty folder.")
    found, view = find_sweep(sweep, address), View() if quiet else PlainView()
    with ExitStack() as stack:
        if isinstance(found, Folder):
            from sweeps.exports.trial import export_trial

            files = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            export_trial(found, files, trial, register, view)
        else:
            request = {"action": "export", "trial": trial, "register": register}
            files = stack.enter_context(found.run_command(request, view))
        if target:
            target.mkdir(parents=True, exist_ok=True)
            for entry in sorted(files.iterdir(), reverse=True):  # config.yaml is moved last
                shutil.move(entry, target)
    return target
