"""Estimates how long the rest of a sweep will take, and fits the sweep into its time limit."""

import math
import time
from collections.abc import Collection, Sequence

from sweeps.search.method_search import MethodSearch
from sweeps.spec.schema import Search
from sweeps.store.record import Record, Trial

_MIN_SEARCH_FRACTION = 0.4
"""The search gets at least this fraction of a time limit, however long finishing should take."""


class TimeBudget:
    def __init__(
        self, settings: Search, record: Record, searches: Collection[MethodSearch]
    ) -> None:
        self.workers = 1
        self._top = settings.confirm.top if settings.confirm else 0
        self._limit = settings.time_limit or math.inf
        self._record, self._searches = record, searches
        self.started = time.monotonic()
        self.finalists = None if settings.time_limit and self._top else self._top
        """Each method confirms this many. Under a time limit it is None until searching ends."""

    @property
    def is_past_limit(self) -> bool:
        return self._elapsed() >= self._limit

    def seconds_left(self, live: Sequence[Trial], asking: bool = True) -> float | None:
        """Estimate the time left if one worker did it all. Return None until a step is timed."""
        paces, left = self._seconds_per_step(), 0.0
        for search in self._searches if paces else ():
            steps = search.steps_to_finish(t for t in live if t.method == search.method)
            left += paces[search.method] * (steps + asking * search.steps_unasked())
        return left if paces else None

    def close_in_time(self, live: Sequence[Trial]) -> None:
        """Stop drawing trials once the time left is only enough to finish and confirm."""
        if self._elapsed() < _MIN_SEARCH_FRACTION * self._limit:
            return
        finishing = (self.seconds_left(live, asking=False) or 0) / self.workers
        for search in self._searches if self._elapsed() + finishing >= self._limit else ():
            search.budget = min(search.budget, max(search.asked, 1))

    def plan_confirmation(self, any_live: bool) -> None:
        """Once every search has ended, set `finalists` to as many as the time left can confirm."""
        searching = any_live or any(search.asked < search.budget for search in self._searches)
        if self.finalists is not None or searching:
            return
        left, paces = (self._limit - self._elapsed()) * self.workers, self._seconds_per_step()

        def seconds(top: int) -> float:
            return sum(paces.get(s.method, 0) * s.steps_to_confirm(top) for s in self._searches)

        self.finalists = next((top for top in range(self._top, 0, -1) if seconds(top) <= left), 0)

    def _elapsed(self) -> float:
        return time.monotonic() - self.started

    def _seconds_per_step(self) -> dict[str, float]:
        """Return each method's seconds per step. One that has not trained gets the average."""
        seconds, steps = self._record.seconds, self._record.steps
        if not steps.total():
            return {}
        average = sum(seconds.values()) / steps.total()
        names = (search.method for search in self._searches)
        return {name: seconds[name] / steps[name] if steps[name] else average for name in names}
