"""Keeps a sweep's only record, which is one journal with an Optuna study for each method.

Tables, summaries and MLflow runs are all derived from it. A trial's number is its id in the
journal, so it is unique across the studies.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import optuna
from optuna.trial import FrozenTrial, TrialState

from sweeps.store.journal import Journal, Writer
from trainables.jobs import Curve, Progress

Role = Literal["search", "confirm", "final"]
TrialStatus = Literal["running", "complete", "pruned", "failed"]
_NO_COST = {"steps": 0, "seconds": 0.0}
_SWEEP_STUDY = "semisweep"
"""The study of this name has no trials. Its attributes are those of the whole sweep."""


@dataclass(frozen=True)
class Trial:
    number: int
    method: str
    role: Role
    """A ``confirm`` run scores a finalist, and a ``final`` run of the winner has every label."""
    state: TrialStatus
    seed: int
    params: dict[str, Any]
    """This holds every value, including the fixed ones."""
    parent: int | None
    """This is the trial whose trunk it shares, or the trial that it trains again."""
    curve: Curve
    times: dict[int, float]
    """This holds the time at which each epoch was reported."""
    steps: int
    seconds: float
    """Neither ``steps`` nor ``seconds`` counts the training that a sibling took from its trunk."""
    diverged: bool
    reason: str
    traceback: str
    started: float
    ended: float | None
    fold: int | None = None
    """A confirmation run holds out this fold, or else the validation rows."""
    unshortened: dict[str, Any] | None = None
    """If a time limit shortened the trial, these are the values that were drawn."""

    @property
    def drawn(self) -> dict[str, Any]:
        """Return the trial's point in its space."""
        return self.unshortened or self.params

    @cached_property
    def epoch(self) -> int:
        return max(self.curve, default=0)

    @property
    def family(self) -> int:
        return self.number if self.parent is None else self.parent

    @property
    def value(self) -> float | None:
        """Return the last validation score of a complete or pruned trial."""
        has_score = self.state in ("complete", "pruned")
        return self.curve[self.epoch].get("validation") if has_score else None

    def score(self, epoch: int | None = None) -> float:
        """Return the validation score at ``epoch`` or the latest, rounded to make ties exact."""
        return round(self.curve[epoch or self.epoch]["validation"], 9)


class Record:
    """Holds a sweep's trials and attributes. Changes stay in memory until `commit`."""

    def __init__(self, path: Path, writer: Writer | None = None) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.writer = writer or Writer(path)
        self._journal = Journal(self.writer)
        self.storage = optuna.storages.JournalStorage(self._journal)
        self.trials: dict[int, Trial] = {}
        self.seconds, self.steps = defaultdict[str, float](float), Counter[str]()
        """These are summed over each method's trials."""
        studies = [self.study(name) for name in optuna.get_all_study_names(self.storage)]
        for study in studies:
            study_id = self.storage.get_study_id_from_name(study.study_name)
            for frozen in study.get_trials(deepcopy=False):
                self._derive(
                    self.storage.get_trial_id_from_study_id_trial_number(study_id, frozen.number)
                )
        self.trials = dict(sorted(self.trials.items()))

    def follow(self) -> set[int]:
        """Read what the writing process has added, and return the trials that changed."""
        numbers = {log["trial_id"] for log in self._journal.follow() if "trial_id" in log}
        for number in sorted(numbers):
            self._derive(number)
        return numbers

    @property
    def size(self) -> int:
        """Return how many bytes of the journal have been read or written."""
        return self._journal.size

    def commit(self) -> None:
        self._journal.commit()

    def flush(self) -> None:
        """Commit, and wait until that has reached the sweep's storage too."""
        self.commit()
        self.writer.flush()

    def study(self, name: str) -> optuna.Study:
        if name not in optuna.get_all_study_names(self.storage):
            self.storage.create_new_study([optuna.study.StudyDirection.MINIMIZE], name)
        return optuna.Study(name, self.storage)

    def get(self, key: str, default: Any = None) -> Any:
        """Return an attribute of the whole sweep."""
        try:
            study_id = self.storage.get_study_id_from_name(_SWEEP_STUDY)
        except KeyError:
            return default
        return self.storage.get_study_user_attrs(study_id).get(key, default)

    def put(self, key: str, value: Any) -> None:
        self.study(_SWEEP_STUDY).set_user_attr(key, value)

    def begin(
        self,
        drawn: FrozenTrial,
        method: str,
        role: Role,
        seed: int,
        params: Mapping[str, Any],
        parent: int | None,
        fold: int | None = None,
        unshortened: Mapping[str, Any] | None = None,
    ) -> Trial:
        """Create a trial in one line of the journal, so that it exists whole or not at all."""
        config = {"method": method, "role": role, "seed": seed, "params": params, "parent": parent}
        if unshortened and unshortened != params:
            config["unshortened"] = unshortened
        drawn.user_attrs = {"config": config | {"fold": fold}}
        if role == "search" and parent is not None:
            trunk = self.trials[parent]
            drawn.user_attrs["trunk"] = {"steps": trunk.steps, "seconds": trunk.seconds}
            for epoch, point in trunk.curve.items():
                drawn.user_attrs[f"epoch {epoch}"] = {"time": time.time(), "values": point}
        study = self.study(method if role == "search" else f"{method} {role}")
        study_id = self.storage.get_study_id_from_name(study.study_name)
        number = self.storage.create_new_trial(study_id, drawn)
        # `follow` finds changed trials by their ids, and the line that creates a trial has none.
        self._set(number, "number", number)
        self._derive(number)
        return self.trials[number]

    def advance(self, progress: Progress) -> Trial:
        """Add a worker's report. Epochs that are trained again after a fault change nothing."""
        trial = self.trials[progress.trial]
        for epoch, point in progress.curve.items():
            if epoch not in trial.curve:
                self._set(trial.number, f"epoch {epoch}", {"time": time.time(), "values": point})
        trunk = self.storage.get_trial(trial.number).user_attrs.get("trunk", _NO_COST)
        if (steps := progress.steps - trunk["steps"]) > trial.steps:
            seconds = max(progress.seconds - trunk["seconds"], 0.0)
            self._set(trial.number, "cost", {"steps": steps, "seconds": seconds})
        self._derive(trial.number)
        return self.trials[trial.number]

    def complete(self, number: int) -> None:
        """Optuna needs a value even of a final run, which has no score."""
        trial = self.trials[number]
        self._end(number, TrialState.COMPLETE, 0.0 if trial.role == "final" else trial.score())

    def prune(self, number: int) -> None:
        self._end(number, TrialState.PRUNED, self.trials[number].score())

    def fail(self, number: int, reason: str, traceback: str = "", diverged: bool = False) -> None:
        """Record a failure. Samplers ignore FAIL, so a diverged trial gets the worst score."""
        self._set(number, "failure", {"reason": reason, "traceback": traceback})
        self._end(number, *((TrialState.COMPLETE, math.inf) if diverged else (TrialState.FAIL,)))

    def _end(self, number: int, state: TrialState, value: float | None = None) -> None:
        self.storage.set_trial_state_values(number, state, None if value is None else [value])
        self._derive(number)

    def _set(self, number: int, key: str, value: Any) -> None:
        self.storage.set_trial_user_attr(number, key, value)

    def _derive(self, number: int) -> None:
        before, trial = self.trials.get(number), _trial(number, self.storage.get_trial(number))
        self.trials[number] = trial
        self.seconds[trial.method] += trial.seconds - (before.seconds if before else 0)
        self.steps[trial.method] += trial.steps - (before.steps if before else 0)


def _trial(number: int, frozen: FrozenTrial) -> Trial:
    attrs = frozen.user_attrs
    epochs = {int(k.split()[1]): v for k, v in attrs.items() if k.startswith("epoch ")}
    state: TrialStatus = "running"
    if frozen.state == TrialState.FAIL or frozen.value == math.inf:
        state = "failed"
    elif frozen.state.is_finished():
        state = "pruned" if frozen.state == TrialState.PRUNED else "complete"
    assert frozen.datetime_start is not None
    return Trial(
        number=number,
        state=state,
        diverged=frozen.value == math.inf,
        curve={epoch: epochs[epoch]["values"] for epoch in sorted(epochs)},
        times={epoch: entry["time"] for epoch, entry in epochs.items()},
        started=frozen.datetime_start.timestamp(),
        ended=frozen.datetime_complete.timestamp() if frozen.datetime_complete else None,
        **attrs["config"],
        **attrs.get("cost", _NO_COST),
        **(attrs["failure"] if state == "failed" else {"reason": "", "traceback": ""}),
    )


def count_states(trials: Iterable[Trial]) -> dict[str, int]:
    counts = Counter(trial.state for trial in trials)
    return {state: counts[state] for state in ("complete", "pruned", "failed")}
