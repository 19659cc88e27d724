"""``semisweep resume`` continues or extends a sweep, here or on a cluster."""

from collections.abc import Mapping
from typing import Any

from dashboards.views import open_view
from sweeps.commands.lookup import SweepName, find_sweep
from sweeps.results.summary import Summary
from sweeps.spec.loading import plain_values
from sweeps.store.folder import Folder


def resume(
    sweep: SweepName,
    *,
    trials: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
    quiet: bool = False,
) -> Summary | str:
    """Continue a sweep, or extend it to ``trials`` in all.

    A local sweep runs to its end, as with `run`. On a cluster this returns the id, as `submit`
    does. ``overrides`` must keep the trials comparable, as new resources or a new data path do.
    """
    changes = {**(overrides or {}), **({} if trials is None else {"search.trials": trials})}
    if isinstance(found := find_sweep(sweep, address), Folder):
        from sweeps.execution.runner import resume_sweep

        return resume_sweep(found, changes, open_view(quiet))

    found.start({"action": "resume", "changes": plain_values(changes)}, None)
    return found.id
