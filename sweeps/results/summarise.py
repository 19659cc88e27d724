"""Derives a sweep's summary from its record."""

from statistics import fmean
from typing import Any

from sweeps.results.outcome import Outcome, Result
from sweeps.results.summary import Export, SimpleModel, Summary, Winner
from sweeps.results.verdict import edges, verdict
from sweeps.spec.preparing import Prepared
from sweeps.spec.space import Space
from sweeps.store.folder import Folder, write_text
from sweeps.store.ranking import Finalist, find_winner, leaders
from sweeps.store.record import Record, Trial, count_states
from trainables.data.dataset import Dataset
from trainables.scoring.metrics import positive_class


def summarise(prepared: Prepared, record: Record, folder: Folder) -> Summary:
    spec, sizes = prepared.spec, prepared.dataset.sizes()
    assert spec.id is not None
    best_of = {name: best for name in prepared.spaces if (best := find_winner(record.trials, name))}
    outcome = Outcome.of(record)
    results = {n: outcome.result_of(best) if outcome else None for n, best in best_of.items()}
    winners = {
        name: _winner(record, prepared.spaces[name], best, results[name])
        for name, best in best_of.items()
    }
    current = outcome if all(results.values()) else None
    training = sizes["labeled"] - sizes["validation"] * prepared.dataset.refit
    summary = Summary(
        format_version=spec.format_version,
        id=spec.id,
        name=spec.name,
        method=spec.method,
        status=record.get("status"),
        error=record.get("error"),
        metric=spec.search.metric,
        seconds=round(record.get("seconds", 0.0), 2),
        trials=_counts(record, spec.method),
        planned_trials=spec.search.trials,
        ended_by=record.get("ended_by"),
        trial_length=min(
            (_length(prepared.spaces[name], best.trial) for name, best in best_of.items()),
            default=1.0,
        ),
        best=winners.pop(spec.method, None),
        baselines=winners,
        simple_models={
            name: SimpleModel(params=params, **_scores(outcome.results[name]))
            for name, params in (outcome.simple_params if outcome else {}).items()
            if outcome and name in outcome.results
        },
        export=outcome and _export(outcome, prepared.dataset),
        zero_shot=outcome and outcome.zero_shot,
        change=outcome and outcome.change,
        comparisons=current.comparisons if current else {},
        unlabeled_gain=current and current.gain,
        labels={
            "training": training,
            "validation": sizes["validation"],
            "test": sizes["test"],
        },
        verdict=None,
        mlflow_run_id=record.get("mlflow_run_id"),
        mlflow_experiment_id=record.get("mlflow_experiment_id"),
        storage=spec.storage,
        folder=folder.path,
    )
    if summary.status != "finished" or current is None:
        return summary
    return summary.model_copy(update={"verdict": verdict(summary, current, prepared)})


def _length(space: Space, trial: Trial) -> float:
    return min(space.steps(trial.params) / space.steps(trial.drawn), 1) if trial.unshortened else 1


def _counts(record: Record, method: str) -> dict[str, int]:
    trials = record.trials.values()
    return count_states(t for t in trials if t.method == method and t.role == "search")


def _export(outcome: Outcome, dataset: Dataset) -> Export:
    result, positive = outcome.results[outcome.best], positive_class(dataset)
    return Export(
        name=outcome.best,
        labels=len(dataset.labeled),
        positive=None if positive is None else dataset.classes[positive],
        test=result.tests[0] if result.tests else None,
        test_interval=result.exported_interval,
        scored_on=outcome.scored_on,
        learned=outcome.learned,
        **result.model_dump(
            include={"members", "validation", "validation_interval", "metrics", "samples"}
        ),
    )


def _scores(result: Result) -> dict[str, Any]:
    test = fmean(result.tests) if result.tests else None
    return {"validation": result.validation, "test": test, "test_interval": result.test_interval}


def _winner(record: Record, space: Space, best: Finalist, result: Result | None) -> Winner:
    scores = _scores(result) if result else {"validation": best.validation}
    trials = record.trials.values()
    leader = leaders(trials, best.trial.method)[0]
    confirmed = any(t.role == "confirm" and t.parent == leader.number for t in trials)
    return Winner(
        trial=best.trial.number,
        params=best.trial.params,
        test_exported=result.tests[0] if result and result.tests else None,
        metrics=result.metrics if result else {},
        exported_trial=best.tested[0].number,
        seeds=[run.seed for run in best.tested],
        confirmations=len(best.runs) * (best.runs[0] is not best.trial),
        failed_seeds=best.failed_seeds,
        unconfirmed_leader=None if leader == best.trial or confirmed else leader.number,
        edges=edges(space, best.trial.params),
        trials=_counts(record, best.trial.method),
        **scores,
    )


def write_summary(prepared: Prepared, record: Record, folder: Folder) -> Summary:
    summary = summarise(prepared, record, folder)
    write_text(folder.summary, summary.model_dump_json(indent=2) + "\n")
    return summary
