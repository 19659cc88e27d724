"""Deletes a sweep whose folder is on this machine."""

import shutil
from contextlib import suppress
from pathlib import Path

from dashboards.live import View
from sweeps.spec.loading import read_stored
from sweeps.store import folder as folders
from sweeps.store.folder import RESULTS, Folder
from sweeps.store.remote_storage import holds_sweep, leased, storage_errors, storage_of
from sweeps.store.submissions import forget
from sweeps.tracking.registry import delete_runs


def delete_sweep(folder: Folder, view: View) -> None:
    """Delete a sweep, but keep any files that the user has added to its folder."""
    spec = read_stored(folder.spec)
    with folder.locked():
        if storage := storage_of(spec):
            with storage_errors(storage):
                if not holds_sweep(storage):
                    view.warn(f"{storage} holds no copy. If it is not mounted, that copy remains.")
            with leased(storage, folder, view.say):
                storage.delete_folder()
        try:
            delete_runs(spec)
        except OSError as error:
            view.warn(f"Its runs are still in MLflow. {error}")
        for path in _own_files(folder):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    with suppress(OSError):
        folder.path.rmdir()
    if (link := folders.index() / str(spec.id)).is_symlink():
        link.unlink()
    forget(str(spec.id))


def _own_files(folder: Folder) -> list[Path]:
    """List the sweep's files. Those that identify it come last, so a deletion can be retried."""
    paths = [folder.path / name for name in (*RESULTS, "checkpoints")]
    paths += [folder.tracking_lock, folder.bundle, folder.stop_request, folder.owner]
    return [*paths, folder.journal, folder.spec, folder.lock]
