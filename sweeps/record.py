"""The one record of a sweep: an Optuna study for each method, in one journal.

Tables, summaries and MLflow runs are all derived from it. A trial's number is its id in the
journal, so it is unique across the studies.
"""

import math
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import optuna
from optuna.trial import FrozenTrial, TrialState

from sweeps.journal import Journal
from trainables.jobs import Curve, Progress

State = Literal["running", "complete", "pruned", "failed"]
_SWEEP = "semisweep"
"""A study without trials, whose attributes are the sweep's own."""


@dataclass(frozen=True)
class Trial:
    number: int
    method: str
    role: str
    state: State
    seed: int
    params: dict[str, Any]
    """Every value, fixed ones too."""
    curve: Curve
    times: dict[int, float]
    """When each epoch was reported."""
    steps: int
    seconds: float
    reason: str
    traceback: str
    started: float
    ended: float | None

    @property
    def epoch(self) -> int:
        return max(self.curve, default=0)

    @property
    def value(self) -> float | None:
        """The validation score at the end of its training."""
        return (
            self.curve[self.epoch]["validation"] if self.state in ("complete", "pruned") else None
        )

    def rank(self, epoch: int | None = None) -> tuple[float, float, int]:
        """Lower is better. The loss breaks ties, which a small validation set makes common."""
        point = self.curve[epoch or self.epoch]
        return round(point["validation"], 9), point["validation_loss"], self.number


class Record:
    """Changes are in memory until `commit`."""

    def __init__(self, path: Path) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._journal = Journal(path)
        self.storage = optuna.storages.JournalStorage(self._journal)
        self.trials: dict[int, Trial] = {}
        self.unbegun: list[int] = []
        """Trials that a kill cut off while they were being drawn."""
        for study in self.storage.get_all_studies():
            study_id = self.storage.get_study_id_from_name(study.study_name)
            for frozen in self.storage.get_all_trials(study_id, deepcopy=False):
                number = self.storage.get_trial_id_from_study_id_trial_number(
                    study_id, frozen.number
                )
                if not self._derive(number) and not frozen.state.is_finished():
                    self.unbegun.append(number)
        self.trials = dict(sorted(self.trials.items()))

    def follow(self) -> set[int]:
        """For a reader: catch up with the writer, and return the trials that changed."""
        numbers = {log["trial_id"] for log in self._journal.follow() if "trial_id" in log}
        return {number for number in sorted(numbers) if self._derive(number)}

    def commit(self) -> None:
        self._journal.commit()

    def study(self, name: str) -> optuna.Study:
        known = name in optuna.get_all_study_names(self.storage)
        if not known:
            self.storage.create_new_study([optuna.study.StudyDirection.MINIMIZE], name)
        return optuna.Study(name, self.storage)

    def get(self, key: str, default: Any = None) -> Any:
        """One of the sweep's own attributes."""
        try:
            study_id = self.storage.get_study_id_from_name(_SWEEP)
        except KeyError:
            return default
        return self.storage.get_study_user_attrs(study_id).get(key, default)

    def put(self, key: str, value: Any) -> None:
        self.study(_SWEEP).set_user_attr(key, value)

    def begin(self, asked: optuna.Trial, role: str, seed: int, params: Mapping[str, Any]) -> Trial:
        name = asked.study.study_name
        study_id = self.storage.get_study_id_from_name(name)
        number = self.storage.get_trial_id_from_study_id_trial_number(study_id, asked.number)
        asked.set_user_attr(
            "config", {"method": name, "role": role, "seed": seed, "params": params}
        )
        self._derive(number)
        return self.trials[number]

    def discard(self, number: int) -> None:
        """End a trial that never began, so that samplers stop counting it as running."""
        self.storage.set_trial_state_values(number, TrialState.FAIL)

    def advance(self, progress: Progress) -> Trial:
        """Add a worker's report. Epochs that are trained again after a fault change nothing."""
        trial = self.trials[progress.trial]
        for epoch, point in progress.curve.items():
            if epoch not in trial.curve:
                self._set(trial.number, f"epoch {epoch}", {"time": time.time(), "values": point})
        if progress.steps > trial.steps:
            self._set(trial.number, "cost", {"steps": progress.steps, "seconds": progress.seconds})
        self._derive(trial.number)
        return self.trials[trial.number]

    def complete(self, number: int) -> None:
        self._end(number, TrialState.COMPLETE, self.trials[number].rank()[0])

    def fail(self, number: int, reason: str, traceback: str = "", diverged: bool = False) -> None:
        """Samplers ignore FAIL, so a diverged trial is told the worst score and marked."""
        self._set(number, "failure", {"reason": reason, "traceback": traceback})
        self._end(number, *((TrialState.COMPLETE, math.inf) if diverged else (TrialState.FAIL,)))

    def _end(self, number: int, state: TrialState, value: float | None = None) -> None:
        self.storage.set_trial_state_values(number, state, None if value is None else [value])
        self._derive(number)

    def _set(self, number: int, key: str, value: Any) -> None:
        self.storage.set_trial_user_attr(number, key, value)

    def _derive(self, number: int) -> bool:
        frozen = self.storage.get_trial(number)
        if "config" in frozen.user_attrs:
            self.trials[number] = _trial(number, frozen)
        return number in self.trials


def _trial(number: int, frozen: FrozenTrial) -> Trial:
    attrs = frozen.user_attrs
    epochs = {int(k.split()[1]): v for k, v in attrs.items() if k.startswith("epoch ")}
    state: State = "running"
    if frozen.state == TrialState.FAIL or frozen.value == math.inf:
        state = "failed"
    elif frozen.state.is_finished():
        state = "pruned" if frozen.state == TrialState.PRUNED else "complete"
    assert frozen.datetime_start is not None
    return Trial(
        number=number,
        state=state,
        curve={epoch: epochs[epoch]["values"] for epoch in sorted(epochs)},
        times={epoch: entry["time"] for epoch, entry in epochs.items()},
        started=frozen.datetime_start.timestamp(),
        ended=frozen.datetime_complete.timestamp() if frozen.datetime_complete else None,
        **attrs["config"],
        **attrs.get("cost", {"steps": 0, "seconds": 0.0}),
        **(attrs["failure"] if state == "failed" else {"reason": "", "traceback": ""}),
    )


def leaders(trials: Iterable[Trial], method: str) -> list[Trial]:
    """A method's complete trials, best first."""
    own = [t for t in trials if t.method == method and t.role == "search" and t.state == "complete"]
    return sorted(own, key=Trial.rank)


def count_states(trials: Iterable[Trial]) -> dict[str, int]:
    counts = Counter(trial.state for trial in trials)
    return {state: counts[state] for state in ("complete", "pruned", "failed")}
