"""Derives a sweep's summary from its record."""

from statistics import fmean
from typing import Any

from sweeps.results.intervals import mean_interval
from sweeps.results.summary import Summary, Winner
from sweeps.results.verdict import compare, edges, verdict
from sweeps.spec.preparing import Prepared
from sweeps.spec.space import Space
from sweeps.store.folder import Folder, write_text
from sweeps.store.ranking import Finalist, find_winner, leaders
from sweeps.store.record import Record, count_states
from sweeps.store.scores import TestScore


def summarise(prepared: Prepared, record: Record, folder: Folder) -> Summary:
    spec, sizes = prepared.spec, prepared.dataset.sizes()
    assert spec.id is not None
    best_of = {name: best for name in prepared.spaces if (best := find_winner(record.trials, name))}
    tests = {name: record.test_scores(best.runs) for name, best in best_of.items()}
    winners = {
        name: _winner(record, prepared.spaces[name], best, tests[name])
        for name, best in best_of.items()
    }
    own = tests.pop(spec.method, [])
    comparisons = {
        name: compare(own, theirs, winners[name].failed_seeds + winners[spec.method].failed_seeds)
        for name, theirs in tests.items()
        if own and theirs
    }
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
        best=winners.pop(spec.method, None),
        baselines=winners,
        comparisons=comparisons,
        labels={
            "training": sizes["labeled"],
            "validation": sizes["validation"],
            "test": sizes["test"],
        },
        verdict=None,
        mlflow_run_id=record.get("mlflow_run_id"),
        mlflow_experiment_id=record.get("mlflow_experiment_id"),
        storage=spec.storage,
        folder=folder.path,
    )
    uses_unlabeled = prepared.spaces[spec.method].method.uses_unlabeled
    return summary.model_copy(update={"verdict": verdict(summary, uses_unlabeled)})


def _counts(record: Record, method: str) -> dict[str, int]:
    trials = record.trials.values()
    return count_states(t for t in trials if t.method == method and t.role == "search")


def _winner(record: Record, space: Space, best: Finalist, tests: list[TestScore]) -> Winner:
    scores: dict[str, Any] = {}
    if tests:
        scores = {"test": fmean(test.value for test in tests), "test_exported": tests[0].value}
        scores["test_interval"] = mean_interval(tests)
    trials = record.trials.values()
    leader = leaders(trials, best.trial.method)[0]
    confirmed = any(t.role == "confirm" and t.parent == leader.number for t in trials)
    return Winner(
        trial=best.trial.number,
        params=best.trial.params,
        validation=best.validation,
        exported_trial=best.runs[0].number,
        seeds=[run.seed for run in best.runs],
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
