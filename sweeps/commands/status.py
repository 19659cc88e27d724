"""``semisweep status`` shows the state of one sweep."""

from typing import TYPE_CHECKING

from sweeps.commands.lookup import SweepName, find_sweep
from sweeps.store.folder import Folder
from sweeps.store.state import SweepState, local_state

if TYPE_CHECKING:
    from sweeps.cluster.client import RemoteSweep


def status(sweep: SweepName, *, address: str | None = None) -> SweepState:
    """Return the sweep's summary so far, with ``status``, ``address``, ``job`` and ``created``."""
    return state_of(find_sweep(sweep, address))


def state_of(found: "Folder | RemoteSweep") -> SweepState:
    if isinstance(found, Folder):
        return local_state(found.path.name, found, ask_storage=True)
    return found.status()
