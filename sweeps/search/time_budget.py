"""How long the rest of a sweep should take, and what a time limit leaves room for."""

import math
import time
from collections.abc import Collection, Sequence

from sweeps.search.method_search import MethodSearch
from sweeps.spec.schema import Search
from sweeps.store.record import Record, Trial

_LEAST_SEARCH = 0.4
"""The share of a time limit that the search gets, however long winding up is expected to take."""


class TimeBudget:
    def __init__(
        self, settings: Search, record: Record, searches: Collection[MethodSearch]
    ) -> None:
        self.workers = 1
        self._top = settings.confirm.top if settings.confirm else 0
        self._limit = settings.time_limit or math.inf
        self._record, self._searches = record, searches
        self._started = time.monotonic()
        self.finalists = None if settings.time_limit and self._top else self._top
        """Each method confirms this many. Under a time limit it is unknown until searching ends."""

    @property
    def is_past_limit(self) -> bool:
        return self._spent() >= self._limit

    def seconds_left(self, live: Sequence[Trial], asking: bool = True) -> float | None:
        """Of one worker's time. None until there is a pace to go by."""
        paces, left = self._paces(), 0.0
        for search in self._searches if paces else ():
            steps = search.steps_to_finish(t for t in live if t.method == search.method)
            left += paces[search.method] * (steps + asking * search.steps_unasked())
        return left if paces else None

    def close_in_time(self, live: Sequence[Trial]) -> None:
        """Stop asking for trials once the time left is what winding up should take."""
        if self._spent() < _LEAST_SEARCH * self._limit:
            return
        winding_up = (self.seconds_left(live, asking=False) or 0) / self.workers
        for search in self._searches if self._spent() + winding_up >= self._limit else ():
            search.budget = min(search.budget, max(search.asked, 1))

    def plan_confirmation(self, any_live: bool) -> None:
        """Once every search has ended, set `finalists` to as many as the time left can confirm."""
        searching = any_live or any(search.asked < search.budget for search in self._searches)
        if self.finalists is not None or searching:
            return
        left, paces = (self._limit - self._spent()) * self.workers, self._paces()

        def seconds(top: int) -> float:
            return sum(paces.get(s.method, 0) * s.steps_to_confirm(top) for s in self._searches)

        self.finalists = next((top for top in range(self._top, 0, -1) if seconds(top) <= left), 0)

    def _spent(self) -> float:
        return time.monotonic() - self._started

    def _paces(self) -> dict[str, float]:
        """Seconds a step, by method. One that has not trained yet is taken to be like the rest."""
        seconds, steps = self._record.seconds, self._record.steps
        if not steps.total():
            return {}
        usual = sum(seconds.values()) / steps.total()
        names = (search.method for search in self._searches)
        return {name: seconds[name] / steps[name] if steps[name] else usual for name in names}
