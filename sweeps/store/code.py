"""Keeps the snapshot of users' code in a sweep's folder."""

from sweeps.spec.schema import Spec
from sweeps.spec.user_code import Snapshot
from sweeps.store.folder import Folder
from trainables.storage import StoragePath


def save_code(folder: Folder, code: Snapshot) -> None:
    if code.files and not folder.code.exists():
        StoragePath.of(folder.code).write(code.zipped(), durably=True)


def stored_code(folder: Folder, spec: Spec) -> Snapshot:
    """Return the sweep's snapshot. Format 1 kept none, so its code is taken as it is now."""
    return Snapshot.unzip(folder.code.read_bytes()) if folder.code.exists() else Snapshot.take(spec)
