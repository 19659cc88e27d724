"""``semisweep stop`` stops a sweep so that it can be resumed."""

import time

from sweeps.commands.lookup import SweepName, find_sweep
from sweeps.store.folder import Folder
from sweeps.store.state import SweepState, local_state
from trainables.errors import InputError

_STOP_SECONDS = 120


def stop(sweep: SweepName, *, address: str | None = None) -> SweepState:
    """Stop a sweep as Ctrl-C would, wait until it has stopped, and return its state."""
    if not isinstance(found := find_sweep(sweep, address), Folder):
        found.stop()
        return found.status()
    deadline = time.monotonic() + _STOP_SECONDS
    while found.is_running():
        if time.monotonic() > deadline:
            raise OSError(f"{sweep}: was asked to stop, and has not yet.")
        found.stop_request.touch()
        time.sleep(0.1)
    if found.stop_request.exists():
        found.stop_request.unlink(missing_ok=True)
    state = local_state(found.path.name, found, ask_storage=True)
    if state["status"] == "running":
        raise InputError(f"{sweep}: is running on another machine. Stop it there, or by --address.")
    return state
