"""Gives Python callers a sweep's trials and its Optuna study."""

from typing import Any

import optuna

from sweeps.commands.lookup import SweepName, find_sweep, readable
from sweeps.commands.status import state_of
from sweeps.results.study import study_of
from sweeps.results.tables import trials_table
from sweeps.spec.loading import read_stored
from sweeps.store.record import Record


def trials(sweep: SweepName, *, address: str | None = None) -> Any:
    """Return ``trials.parquet`` as a pandas DataFrame, up to date even while the sweep runs."""
    found = find_sweep(sweep, address)
    with readable(found) as folder:
        record = Record(folder.journal)
    return trials_table(record, state_of(found)["status"] == "running").to_pandas()


def study(
    sweep: SweepName, *, method: str | None = None, address: str | None = None
) -> optuna.Study:
    """Return a copy of a method's search as an Optuna study, with each trial's validation curve.

    ``method`` is the sweep's own unless it names a baseline.
    """
    with readable(find_sweep(sweep, address)) as folder:
        return study_of(read_stored(folder.spec), Record(folder.journal), method)
