"""Hands a sweep's record to the HTML report. It needs neither the data nor users' code."""

import json
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution
from optuna.trial import create_trial

from dashboards.report.page import render
from dashboards.report.tables import Axis, Row, Sweep
from dashboards.text import describe_reading
from sweeps.results.study import axes_of
from sweeps.results.summary import Summary
from sweeps.spec.loading import read_stored
from sweeps.spec.schema import Spec
from sweeps.store.folder import Folder, write_text
from sweeps.store.ranking import ranked
from sweeps.store.record import Record, Trial
from trainables.errors import InputError

Source = tuple[Spec, Record, Summary]
_MIN_FOR_IMPORTANCE, _MAX_FOR_IMPORTANCE = 10, 1000


def open_source(folder: Folder) -> Source:
    spec = read_stored(folder.spec)
    if not folder.summary.exists():
        raise InputError(f"{spec.id}: has not started training, so there is nothing to report.")
    return spec, Record(folder.journal), Summary.model_validate_json(folder.summary.read_bytes())


def write_report(sources: Sequence[Source], path: Path) -> None:
    write_text(path, render([_sweep(*source) for source in sources]))


def _sweep(spec: Spec, record: Record, summary: Summary) -> Sweep:
    axes = axes_of(spec.params)
    names = [field.name for field in fields(Row)]
    rows = {n: Row(*(getattr(trial, name) for name in names)) for n, trial in record.trials.items()}
    own = ranked(record.trials.values(), spec.method)
    return Sweep(
        summary=summary.model_dump(mode="json"),
        source=spec.data.source,
        fingerprint=spec.data_fingerprint or "",
        model={name: value for name, value in spec.model.items() if value is not None},
        reading=list(describe_reading(reading)) if (reading := record.get("reading")) else [],
        notes=record.get("notes", []),
        axes=axes,
        trials=list(rows.values()),
        ranked=[rows[trial.number] for trial in own if not trial.diverged],
        importance=_importance(own, axes),
    )


def _importance(trials: list[Trial], axes: list[Axis]) -> dict[str, float]:
    """Run Optuna's PED-ANOVA on the ranks of ``trials``, which come best first.

    Siblings are left out, because they would count their trunk's settings again.
    """
    trunks = [trial for trial in trials if trial.parent is None]
    axes = [
        a for a in axes if not a.when and len({json.dumps(t.params[a.name]) for t in trunks}) > 1
    ]
    if len(trunks) < _MIN_FOR_IMPORTANCE or len(axes) < 2:
        return {}
    distributions: dict[str, Any] = {
        a.name: CategoricalDistribution(range(len(a.options)))
        if a.options
        else FloatDistribution(0, 1)
        for a in axes
    }
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler())
    for rank, trial in enumerate(trunks[:: -(-len(trunks) // _MAX_FOR_IMPORTANCE)]):
        params = {
            a.name: a.options.index(trial.params[a.name])
            if a.options
            else a.position(trial.params[a.name])
            for a in axes
        }
        study.add_trial(create_trial(value=rank, params=params, distributions=distributions))
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
    return optuna.importance.get_param_importances(study, evaluator=evaluator)
