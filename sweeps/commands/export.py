"""``semisweep export`` fetches a trained model with its config."""

import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

from dashboards.live import PlainView, View
from sweeps.commands.lookup import SweepName, find_sweep
from sweeps.exports.files import FILES, link_weights
from sweeps.store import folder as folders
from sweeps.store.folder import Folder
from trainables.errors import InputError


def export(
    sweep: SweepName,
    *,
    out: str | os.PathLike[str] | None = None,
    trial: int | None = None,
    method: str | None = None,
    register: str | None = None,
    address: str | None = None,
    quiet: bool = True,
) -> Path | None:
    """Export the best model to ``out``, to MLflow's model registry, or to both.

    ``method`` exports the winner of one method or simple model instead, and ``trial`` any trial.
    """
    if trial is not None and method:
        raise InputError("--method: can't be given with --trial, which has a method of its own.")
    if not out and not register:
        raise InputError("--out: is required, unless --register is given.")
    target = Path(out).expanduser().absolute() if out else None
    if target and folders.is_occupied(target):
        raise InputError(f"{target}: holds something. --out takes a new or empty folder.")
    found, view = find_sweep(sweep, address), View() if quiet else PlainView()
    with ExitStack() as stack:
        if isinstance(found, Folder):
            from sweeps.exports.chosen import export_chosen

            files = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            export_chosen(found, files, trial, method, register, view)
        else:
            request = {"action": "export", "trial": trial, "method": method, "register": register}
            files = stack.enter_context(found.run_command(request, view))
        if target:
            target.mkdir(parents=True, exist_ok=True)
            shutil.move(files / "model", target)
            link_weights(target)
            shutil.move(files / FILES[-1], target)
    return target
