"""``sweeps.load`` opens an export, to predict with it many times or to reach its networks."""

from pathlib import Path

from sweeps.commands.lookup import SweepName, find_sweep
from sweeps.store.folder import Folder
from trainables.errors import InputError
from trainables.serving.files import Model, data_folder


def load(export: SweepName) -> Model:
    """Load an export's folder, or the best model of a sweep on this machine."""
    if data_folder(Path(export).expanduser()):
        return Model(export)
    if isinstance(found := find_sweep(export), Folder):
        return Model(found.path)
    raise InputError(f"{found.id}: is on a cluster. `sweeps.export` fetches its model.")
