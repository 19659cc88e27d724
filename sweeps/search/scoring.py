"""Gathers the contenders' predictions at the end of a sweep, and records the outcome.

Only the export's predictions are stored. After an interruption, checkpoints give the rest again.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from sweeps.results.choosing import choose
from sweeps.results.outcome import Outcome, runs_of
from sweeps.results.pairing import change
from sweeps.results.predictions import Predictions, predictions_of
from sweeps.results.scored import Contender, Scored
from sweeps.results.summary import Change
from sweeps.results.zero_shot import zero_shot
from sweeps.search.faults import MAX_DEATHS
from sweeps.search.retention import EARLIER_PREDICTIONS, PREDICTIONS, Retention
from sweeps.spec.encoded import dataset_for
from sweeps.spec.preparing import Prepared
from sweeps.spec.schema import Spec
from sweeps.store.ranking import Finalist, find_winner
from sweeps.store.record import Record, Trial
from trainables.data.folds import FOLDS, Fold, HeldOut, held_out_split
from trainables.jobs import Fitted, Progress, SimpleJob
from trainables.scoring.metrics import Score


def held_out_by(trial: Trial, spec: Spec) -> HeldOut:
    if trial.fold is None:
        return trial.role != "final"
    assert spec.search.confirm is not None and spec.search.confirm.folds
    return Fold(trial.fold, spec.search.confirm.folds)


class Scoring:
    def __init__(self, prepared: Prepared, record: Record, retention: Retention) -> None:
        self._prepared, self._spec = prepared, prepared.spec
        self._record, self._retention = record, retention
        self.is_done = False
        self.unscored: list[Trial] = []
        """These runs of the winners have yet to be scored. It is empty until all are known."""
        self._winners: dict[str, Finalist] | None = None
        self._runs: dict[int, Progress] = {}
        self._names = self._spec.search.simple_models or ()
        self._waiting, self._fitted = list(self._names), dict[str, Fitted]()
        self._deaths: Counter[str] = Counter()
        self._dataset = cache(lambda encoder: dataset_for(prepared, {"encoder": encoder}))

    @property
    def _simple_model(self) -> dict[str, Any]:
        """Return the model whose inputs simple models take: that of the method's winner."""
        space, best = (
            self._prepared.spaces[self._spec.method],
            (self._winners or {}).get(self._spec.method),
        )
        return space.separate(best.trial.params)[0] if best else space.models()[0]

    def next_simple_job(self) -> SimpleJob | None:
        waits_for_encoder = len(self._prepared.encoders) > 1 and self._winners is None
        if self.is_done or not self._waiting or waits_for_encoder:
            return None
        confirm = self._spec.search.confirm
        folds = (confirm and confirm.folds) or FOLDS
        # The last are the slowest. They go first, unless a time limit may leave some out.
        name = self._waiting.pop(0 if self._spec.search.time_limit else -1)
        return SimpleJob(name, self._simple_model, folds)

    def skip_simple_models(self) -> None:
        """Leave out those that have not started, unless an earlier run has fitted them."""
        if len(self._prepared.encoders) > 1:  # They had to wait for the winner's.
            return
        for name in [name for name in self._waiting if not self._retention.has(name)]:
            self._waiting.remove(name)
            self.add_simple(Fitted(name, reason="The time limit came first"))

    def add_simple(self, fitted: Fitted) -> None:
        self._fitted[fitted.name] = fitted

    def lose_simple(self, name: str, reason: str | None) -> None:
        if name in self._fitted:
            return
        self._deaths[name] += bool(reason)
        if self._deaths[name] < MAX_DEATHS:
            self._waiting.append(name)
        else:
            self.add_simple(Fitted(name, reason=f"Its worker kept dying. {reason}"))

    def add_run(self, progress: Progress) -> str | None:
        """Keep a run's scores. If it has none, return why the sweep can't go on."""
        if progress.state == "done":
            self._runs[progress.trial] = progress
        elif progress.state != "running":
            return f"Trial {progress.trial} won, but can't be scored: {progress.reason}"
        return None

    def advance(self) -> None:
        """Record the outcome if every prediction is in. Call this once all training has ended."""
        if self._winners is None:
            found = (
                (name, find_winner(self._record.trials, name)) for name in self._prepared.spaces
            )
            self._winners = {name: best for name, best in found if best}
            self.is_done = self._spec.method not in self._winners or self._is_recorded(
                self._winners
            )
        if self.is_done:
            return
        runs = (run for best in self._winners.values() for run in (*best.runs, *best.finals))
        self.unscored = [run for run in runs if run.number not in self._runs]
        if self.unscored or len(self._fitted) < len(self._names):
            return
        fitted = [self._fitted[name] for name in self._names]
        contenders = [self._network(name, best) for name, best in self._winners.items()]
        contenders += [self._simple(each) for each in fitted if not each.reason]
        dataset = self._dataset(contenders[0].encoder)
        outcome, exported = choose(contenders, dataset, self._spec.search.metric)
        outcome.change = self._keep_predictions(exported)
        if best := next((each for each in contenders if each.name == outcome.best), None):
            outcome.zero_shot = zero_shot(self._prepared, best)
        outcome.runs = {name: runs_of(best) for name, best in self._winners.items()}
        outcome.simple_params = {each.name: dict(each.params) for each in fitted if not each.reason}
        outcome.failures = {each.name: each.reason for each in fitted if each.reason}
        self._record.put("outcome", outcome.model_dump(mode="json"))
        self.is_done = True

    def _keep_predictions(self, exported: Scored) -> Change | None:
        """Store the export's predictions, and compare them with any of a warm start."""
        folder, found = self._retention.folder, predictions_of(exported, self._prepared)
        (folder / PREDICTIONS).write(found.to_bytes() if found else b"", durably=True)
        if not found or not (folder / EARLIER_PREDICTIONS).exists():
            return None
        earlier = Predictions.read((folder / EARLIER_PREDICTIONS).read())
        return change(found.part(test=True), earlier, self._spec.search.metric, by="index")

    def _is_recorded(self, winners: dict[str, Finalist]) -> bool:
        outcome = Outcome.of(self._record)
        return (
            outcome is not None
            and outcome.runs == {name: runs_of(best) for name, best in winners.items()}
            and outcome.simple_params.keys() == set(self._names)
            and all(self._retention.has(best.tested[0].number) for best in winners.values())
            and all(map(self._retention.has, self._names))
            and (self._retention.folder / PREDICTIONS).exists()
        )

    def _network(self, name: str, best: Finalist) -> Contender:
        space = self._prepared.spaces[name]
        encoder = space.separate(best.trial.params)[0].get("encoder")
        dataset = self._dataset(encoder)
        rows = [held_out_split(dataset, held_out_by(run, self._spec)).rows for run in best.runs]
        scores: list[Any] = [self._runs[run.number].validation for run in best.runs]
        if is_out_of_fold := best.runs[0].fold is not None:
            rows, scores = [np.concatenate(rows)], [_joined(scores)]
        tests = [score for run in best.tested if (score := self._runs[run.number].test)]
        return Contender(
            name,
            encoder,
            rows[0],
            scores,
            dataset.test.rows,
            tests,
            is_out_of_fold,
            space.method.reads_unlabeled(space.parse(best.trial.params)),
            seeds=len(tests or best.runs),
            failed_seeds=best.failed_seeds,
        )

    def _simple(self, fitted: Fitted) -> Contender:
        dataset = self._dataset(encoder := self._simple_model.get("encoder"))
        held = dataset.labeled if dataset.refit else dataset.validation

        def unscored(outputs: Any) -> list[Score]:
            nothing = np.zeros(len(outputs))
            return [Score(nothing, nothing, outputs)] if len(outputs) else []

        held_out, test = unscored(fitted.held_out), unscored(fitted.test)
        return Contender(
            fitted.name, encoder, held.rows, held_out, dataset.test.rows, test, dataset.refit
        )


def _joined(scores: Sequence[Score]) -> Score:
    mistakes, sizes, outputs = zip(*((s.mistakes, s.sizes, s.outputs) for s in scores), strict=True)
    joined = Score(np.concatenate(mistakes), np.concatenate(sizes))
    return joined if outputs[0] is None else replace(joined, outputs=np.concatenate(outputs))
