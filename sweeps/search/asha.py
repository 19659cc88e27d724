"""Implements ASHA. The rungs are rebuilt from the trials' curves, so they are never saved."""

import math
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sweeps.store.ranking import score_key
from sweeps.store.record import Trial
from trainables.methods.base import Rung

MIN_KEPT = 3


@dataclass(frozen=True)
class RungSchedule:
    """Holds the epochs at which one trial pauses, and the length of its training."""

    rungs: Sequence[Rung]
    trunk: int | None
    """Siblings branch from this epoch."""
    last: int
    steps: int

    def next_stop(self, epoch: int) -> int | None:
        stops = [*(rung.epoch for rung in self.rungs), self.trunk or 0]
        return min((stop for stop in stops if epoch < stop < self.last), default=None)

    def survival(self, epoch: int, target: int) -> float:
        """Return the probability that a trial which has passed ``epoch`` reaches ``target``."""
        return math.prod(rung.kept for rung in self.rungs if epoch < rung.epoch < target)

    def expected_steps(self, epoch: int) -> float:
        ends = [*(rung.epoch for rung in self.rungs if rung.epoch > epoch), self.last]
        spans = zip([epoch, *ends], ends, strict=False)
        epochs = sum((end - start) * self.survival(epoch, end) for start, end in spans)
        return epochs * self.steps / self.last


class RungResults:
    """Holds one method's results at each rung, best first. Rungs are matched by their order, so
    trials with different numbers of epochs are compared at the same fraction of their training."""

    def __init__(self) -> None:
        self._results: dict[int, list[tuple[float, float, int]]] = defaultdict(list)
        self._entered: set[tuple[int, int]] = set()

    def enter(self, trial: Trial, schedule: RungSchedule) -> None:
        for level, rung in enumerate(schedule.rungs):
            if rung.epoch in trial.curve and (trial.number, level) not in self._entered:
                self._entered.add((trial.number, level))
                insort(self._results[level], score_key(trial, rung.epoch))

    def should_prune(self, trial: Trial, schedule: RungSchedule) -> bool:
        """Return whether the trial is at a rung and ranks outside the fraction that is kept."""
        rank, quota = self._rank_and_quota(trial, schedule)
        return rank >= max(math.ceil(quota), MIN_KEPT)

    def should_promote(self, trial: Trial, schedule: RungSchedule) -> bool:
        """Return whether the trial outranks enough others to go on. Until then it should wait."""
        rank, quota = self._rank_and_quota(trial, schedule)
        return rank + 1 <= quota

    def _rank_and_quota(self, trial: Trial, schedule: RungSchedule) -> tuple[int, float]:
        for level, rung in enumerate(schedule.rungs):
            if rung.epoch == trial.epoch:
                results = self._results[level]
                return bisect_left(results, score_key(trial)), round(len(results) * rung.kept, 9)
        return 0, 1
