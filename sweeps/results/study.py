"""Copies a method's search into a plain Optuna study, on which Optuna's own plots work.

The journal's studies keep curves as attributes, and a diverged trial as one of infinite value.
"""

import json
from datetime import datetime
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState, create_trial

from dashboards.report.tables import Axis
from sweeps.spec.schema import Spec
from sweeps.store.record import Record
from trainables.errors import InputError, choices, shown

_STATES = {
    "running": TrialState.RUNNING,
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


def axes_of(params: dict[str, Any]) -> list[Axis]:
    """Return the axis of each searched parameter. A list with one option is a fixed value."""
    axes = []
    for name, entry in params.items():
        if isinstance(entry, list) and len(entry) > 1:
            axes.append(Axis(name, options=entry))
        elif isinstance(entry, dict):
            axes.append(Axis(name, **{k: v for k, v in entry.items() if k != "step"}))
    return axes


def study_of(spec: Spec, record: Record, method: str | None) -> optuna.Study:
    spaces, method = {spec.method: spec.params, **spec.baseline_spaces}, method or spec.method
    if method not in spaces:
        raise InputError(
            f"method: {shown(method)} is not searched. {choices(method, list(spaces))}"
        )
    axes, study = axes_of(spaces[method]), optuna.create_study(study_name=f"{spec.id} {method}")
    for trial in record.trials.values():
        if (trial.method, trial.role) != (method, "search"):
            continue
        active = [axis for axis in axes if axis.is_active(trial.params)]
        frozen = create_trial(
            state=_STATES[trial.state],
            value=trial.value,
            params={axis.name: _plain(trial.params[axis.name]) for axis in active},
            distributions={axis.name: _distribution(axis) for axis in active},
            intermediate_values={
                epoch: point["validation"] for epoch, point in trial.curve.items()
            },
            user_attrs={"trial": trial.number, "parent": trial.parent},
        )
        frozen.datetime_start = datetime.fromtimestamp(trial.started)
        frozen.datetime_complete = datetime.fromtimestamp(trial.ended) if trial.ended else None
        study.add_trial(frozen)
    return study


def _distribution(axis: Axis) -> BaseDistribution:
    if axis.options:
        return CategoricalDistribution([*map(_plain, axis.options)])
    if isinstance(axis.low, int) and isinstance(axis.high, int):
        return IntDistribution(axis.low, axis.high, axis.log)
    return FloatDistribution(axis.low, axis.high, axis.log)


def _plain(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, list | dict) else value
