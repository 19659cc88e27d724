"""Resolves a sweep's id, name or path to its local folder, or to the sweep on a cluster."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from dashboards.live import View
from sweeps.environment import default_address, default_storage
from sweeps.store import folder as folders
from sweeps.store.folder import Folder
from sweeps.store.locations import split_stored
from sweeps.store.state import local_state
from sweeps.store.submissions import Submission, remembered
from trainables.errors import InputError

if TYPE_CHECKING:
    from sweeps.cluster.client import RemoteSweep

SweepName = str | os.PathLike[str]


def find_sweep(sweep: SweepName, address: str | None = None) -> "Folder | RemoteSweep":
    """Find a sweep by its id, its name, its folder or its path in remote storage.

    ``address`` is a cluster's URL. Without it, a sweep is sought where it was last submitted.
    """
    text, submitted = os.fspath(sweep), remembered()
    if address:
        return _on_cluster(text, address, submitted)
    if split_stored(text):
        return _from_storage(text)
    if Folder(Path(text).expanduser()).is_sweep():
        return _up_to_date(folders.find_folder(text))
    local = folders.known()
    sweep_id = folders.pick(text, [*local, *submitted])
    if sweep_id in submitted:
        from sweeps.cluster.client import RemoteSweep

        return RemoteSweep(submitted[sweep_id])
    if sweep_id:
        return _up_to_date(local[sweep_id])
    if address := default_address():
        return _on_cluster(text, address, submitted)
    if default_storage():
        return _from_storage(text)
    raise folders.NoSuchSweep.among(text, [*reversed(local), *submitted])


@contextmanager
def readable(found: "Folder | RemoteSweep", *more: str) -> Iterator[Folder]:
    """Yield a folder with a sweep's spec, summary, journal and any ``more`` of its files."""
    if isinstance(found, Folder):
        yield found
        return
    request = {"action": "fetch", "files": ["summary.json", "spec.yaml", "journal.log", *more]}
    with found.run_command(request, View()) as files:
        yield Folder(files)


def _up_to_date(folder: Folder) -> Folder:
    if not local_state("", folder)["storage"]:
        return folder
    from sweeps.store.remote_storage import refreshed

    return refreshed(folder)


def _from_storage(text: str) -> Folder:
    from sweeps.store.remote_storage import locate

    return locate(text)


def _on_cluster(text: str, address: str, submitted: dict[str, Submission]) -> "RemoteSweep":
    from sweeps.cluster.client import RemoteSweep, sweeps_on
    from sweeps.cluster.jobs_api import Cluster

    cluster, local = Cluster(address), folders.known()
    storage, sweep_id = split_stored(text) or (None, None)
    if not sweep_id and text.startswith("/") and not Folder(Path(text)).is_sweep():
        storage, _, sweep_id = text.rstrip("/").rpartition("/")  # only the cluster has this mount
    if not sweep_id:
        there = sweeps_on(cluster)
        sweep_id = folders.pick(text, there) or folders.pick(text, submitted)
        if sweep_id in submitted:
            storage = submitted[sweep_id].storage
        elif not sweep_id and (Folder(Path(text)).is_sweep() or folders.pick(text, local)):
            state = local_state(text, folders.find_folder(text))
            storage, sweep_id = state["storage"], state["id"]
            if not storage:
                raise InputError(f"{text}: ran here without a storage, so no cluster can reach it.")
    sweep_id = sweep_id or text
    if not folders.ID.fullmatch(sweep_id):
        raise InputError(f"{text}: is no sweep's id or name on {cluster.address}.")
    return RemoteSweep(Submission(sweep_id, cluster.address, storage), cluster)
