"""Estimates how long the rest of a sweep will take."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence

from sweeps.search.method_search import MethodSearch
from sweeps.spec.schema import Search
from sweeps.store.record import Record, Trial
from trainables.jobs import Pace

_TRUSTED_SECONDS = 1.0
"""A timed pace counts for as much as this much real training."""


class Forecast:
    def __init__(
        self, settings: Search, record: Record, searches: Collection[MethodSearch]
    ) -> None:
        self.workers, self.pack = 1, 1
        self.paces: dict[str, Pace] = {}
        """These methods have been timed. The pace of any other is its mean in the record."""
        self.top = settings.confirm.top if settings.confirm else 0
        self._seeds = settings.confirm.seeds if settings.confirm else 1
        self._record, self._searches = record, searches
        self._taken, self._foreseen = defaultdict[str, float](float), defaultdict[str, float](float)

    def observe(self, method: str, members: int, steps: int, seconds: float) -> None:
        """Correct a timed pace by what one of a pack's ``members`` took for so many steps."""
        if pace := self.paces.get(method):
            self._taken[method] += seconds
            self._foreseen[method] += pace.seconds(members, steps) / members

    def seconds(self, live: Sequence[Trial], top: int, more: float = math.inf) -> float:
        """Estimate the wall time to end the sweep, with ``top`` finalists for each method.

        Each method draws the rest of its budget, but at most ``more`` trunks.
        """
        stages: list[list[tuple[float, float]]] = [[], [], [], []]
        for search in self._searches:
            own, pace = [t for t in live if t.method == search.method], self._pace(search.method)
            work = (
                search.work_to_search(own, more, self.pack),
                search.work_to_confirm(own, top, self.pack),
                search.work_to_refit(own, is_confirmed=top > 0),
            )
            for stage, packs in zip(stages, work, strict=False):
                stage += [(each.jobs, pace.seconds(each.members, each.steps)) for each in packs]
            stages[-1].append((self._seeds if top else 1, pace.scoring))
        return sum(map(self._wall_seconds, stages))

    def _wall_seconds(self, jobs: Sequence[tuple[float, float]]) -> float:
        """Each job has a count and its seconds. More workers can't shorten the longest one."""
        longest = max((seconds for count, seconds in jobs if count), default=0.0)
        return max(sum(count * seconds for count, seconds in jobs) / self.workers, longest)

    def _pace(self, method: str) -> Pace:
        if pace := self.paces.get(method):
            taken, foreseen = (c[method] + _TRUSTED_SECONDS for c in (self._taken, self._foreseen))
            slower = taken / foreseen
            return Pace(pace.step * slower, pace.further_member * slower, pace.scoring)
        seconds, steps = self._record.seconds, self._record.steps
        if steps[method]:
            mean = seconds[method] / steps[method]
        else:
            mean = sum(seconds.values()) / max(steps.total(), 1)
        return Pace(mean, mean)
