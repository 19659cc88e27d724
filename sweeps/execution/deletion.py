"""Deletes a sweep whose folder is on this machine."""

import shutil
from contextlib import suppress
from pathlib import Path

from dashboards.live import View
from sweeps.spec.loading import read_stored
from sweeps.spec.schema import Spec
from sweeps.store import folder as folders
from sweeps.store.folder import RESULTS, Folder
from sweeps.store.remote_storage import holds_sweep, leased, storage_errors, storage_of
from sweeps.store.submissions import forget
from sweeps.tracking.registry import delete_runs


def delete_sweep(folder: Folder, view: View) -> None:
    """Delete a sweep, but keep any files that the user has added to its folder.

    A copy of a sweep's folder has the same id, so only its own files are deleted.
    """
    spec = read_stored(folder.spec)
    is_original = folders.is_original(str(spec.id), folder)
    with folder.locked():
        if is_original:
            _delete_elsewhere(spec, folder, view)
        else:
            view.warn(
                f"{folder.path} is a copy, so only its files are deleted. The MLflow runs and any "
                f"storage of {spec.id} remain."
            )
        for path in _own_files(folder):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    with suppress(OSError):
        folder.path.rmdir()
    if is_original:
        if (link := folders.index() / str(spec.id)).is_symlink():
            link.unlink()
        forget(str(spec.id))


def _delete_elsewhere(spec: Spec, folder: Folder, view: View) -> None:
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


def _own_files(folder: Folder) -> list[Path]:
    """List the sweep's files. Those that identify it come last, so a deletion can be retried."""
    paths = [folder.path / name for name in (*RESULTS, "checkpoints")]
    paths += [folder.tracking_lock, folder.bundle, folder.code, folder.stop_request, folder.owner]
    return [*paths, folder.journal, folder.spec, folder.origin, folder.lock]
