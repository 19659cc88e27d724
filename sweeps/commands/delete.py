"""``semisweep delete`` removes a sweep, here or on a cluster."""

from dashboards.live import View
from sweeps.commands.lookup import SweepName, find_sweep
from sweeps.store.folder import Folder


def delete(sweep: SweepName, *, address: str | None = None) -> None:
    """Delete a sweep's folder, its copy in storage and its MLflow runs, unless it is running."""
    if isinstance(found := find_sweep(sweep, address), Folder):
        from sweeps.execution.deletion import delete_sweep

        delete_sweep(found, View())
    else:
        found.delete(View())
