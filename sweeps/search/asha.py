"""Asynchronous successive halving. Rungs are read off the trials' curves, and need no saving."""

import math
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sweeps.store.ranking import score_key
from sweeps.store.record import Trial
from trainables.methods.base import Rung

_LEAST_KEPT = 3


@dataclass(frozen=True)
class RungSchedule:
    """Where one trial stops on its way."""

    rungs: Sequence[Rung]
    trunk: int | None
    """The epoch from which siblings branch."""
    last: int
    steps: int

    def next_stop(self, epoch: int) -> int | None:
        stops = [*(rung.epoch for rung in self.rungs), self.trunk or 0]
        return min((stop for stop in stops if epoch < stop < self.last), default=None)

    def survival(self, epoch: int, target: int) -> float:
        """That a trial which has passed ``epoch`` will train ``target``."""
        return math.prod(rung.kept for rung in self.rungs if epoch < rung.epoch < target)

    def expected_steps(self, epoch: int) -> float:
        ends = [*(rung.epoch for rung in self.rungs if rung.epoch > epoch), self.last]
        spans = zip([epoch, *ends], ends, strict=False)
        return (
            sum((end - start) * self.survival(epoch, end) for start, end in spans)
            * self.steps
            / self.last
        )


class RungResults:
    """One method's results at each rung, best first. Rungs are matched by their order, so trials
    with different numbers of epochs meet at the same share of their training."""

    def __init__(self) -> None:
        self._results: dict[int, list[tuple[float, float, int]]] = defaultdict(list)
        self._entered: set[tuple[int, int]] = set()

    def enter(self, trial: Trial, schedule: RungSchedule) -> None:
        for level, rung in enumerate(schedule.rungs):
            if rung.epoch in trial.curve and (trial.number, level) not in self._entered:
                self._entered.add((trial.number, level))
                insort(self._results[level], score_key(trial, rung.epoch))

    def is_beaten(self, trial: Trial, schedule: RungSchedule) -> bool:
        """Whether it stands at a rung, outside the share that goes on."""
        place, share = self._standing(trial, schedule)
        return place >= max(math.ceil(share), _LEAST_KEPT)

    def has_earned(self, trial: Trial, schedule: RungSchedule) -> bool:
        """Whether enough rivals have come for it to go on. Until then it is best left waiting."""
        place, share = self._standing(trial, schedule)
        return place + 1 <= share

    def _standing(self, trial: Trial, schedule: RungSchedule) -> tuple[int, float]:
        for level, rung in enumerate(schedule.rungs):
            if rung.epoch == trial.epoch:
                results = self._results[level]
                return bisect_left(results, score_key(trial)), round(len(results) * rung.kept, 9)
        return 0, 1
