"""Fits a sweep into its time limit: how long its trials are, how many, and how many finalists."""

import math
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence

from sweeps.search.faults import MAX_DEATHS
from sweeps.search.forecast import Forecast
from sweeps.search.method_search import MethodSearch
from sweeps.spec.schema import Search
from sweeps.store.record import Trial
from trainables.jobs import TimingJob

_LEAST_TRAINING = 1 / 3
"""Training gets this fraction of the limit, however long reading, encoding and starting took."""
_LEAST_SEARCH, _SIMPLE_MODELS = 0.4, 0.25
"""Of training's time, the search gets at least the first. Simple models start within the second."""
_MOST_STEPS = 10**9
_MARGIN = 0.85
"""Shortened trials are planned to take this fraction of the time that there is."""


class TimeBudget:
    def __init__(
        self,
        settings: Search,
        searches: Mapping[str, MethodSearch],
        forecast: Forecast,
        started: float | None = None,
    ) -> None:
        """The limit counts from ``started``, a time of `time.monotonic`, or else from now."""
        self._limit = settings.time_limit or math.inf
        self._searches, self._forecast = searches, forecast
        self._deadline = (time.monotonic() if started is None else started) + self._limit
        self._training_began: float | None = None
        self._untimed = list(searches) if settings.time_limit else []
        self._being_timed: set[str] = set()
        self._timings: Counter[str] = Counter()
        self._may_shorten = settings.sampler != "grid"
        self.may_draw = True
        """If false, only a method that has no trial yet gets new ones."""
        self.has_cut_search = False
        self.finalists = None if settings.time_limit and forecast.top else forecast.top
        """Each method confirms this many. Under a time limit it is None until searching ends."""

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    @property
    def is_timing(self) -> bool:
        """Return whether a method has yet to be timed. Until then no trial can be planned."""
        return bool(self._untimed or self._being_timed)

    @property
    def has_time_for_simple_models(self) -> bool:
        return self._spent() < _SIMPLE_MODELS

    def next_timing_job(self) -> TimingJob | None:
        if not self._untimed:
            return None
        self._being_timed.add(method := self._untimed.pop(0))
        return TimingJob(self._searches[method].sample(self._forecast.pack))

    def end_timing(self, job: TimingJob) -> None:
        """A method whose timing keeps failing is planned by its trials' pace."""
        if (method := job.job.method) not in self._being_timed:
            return
        self._being_timed.remove(method)
        self._timings[method] += 1
        if method not in self._forecast.paces and self._timings[method] < MAX_DEATHS:
            self._untimed.append(method)
        if self._training_began is None:
            self._training_began = now = time.monotonic()
            self._deadline = max(self._deadline, now + _LEAST_TRAINING * self._limit)

    def plan_search(self, live: Sequence[Trial]) -> None:
        """Shorten trials if one pack of each method would not fit, and set `may_draw`."""
        forecast, left, searches = self._forecast, self.seconds_left, self._searches.values()
        if self._may_shorten:
            self._may_shorten = False
            self._shorten_to_fit(left)

        def fits(top: int, more: int) -> bool:
            return forecast.seconds(live, top, more) <= left

        could_confirm = forecast.top and self._spent() >= _LEAST_SEARCH and fits(top=1, more=0)
        self.may_draw = fits(forecast.top if could_confirm else 0, forecast.pack)
        # While trials run, the search stays open, because more workers may yet come.
        is_idle = all(s.asked for s in searches) and all(t.role != "search" for t in live)
        if not self.may_draw and is_idle and any(s.asked < s.budget for s in searches):
            self.has_cut_search = True
            for search in searches:
                search.close()

    def is_search_overdue(self) -> bool:
        """Return whether the time left is only enough for each method's leader to be exported."""
        return self._limit < math.inf and self._forecast.seconds([], 0, 0) >= self.seconds_left

    def plan_confirmation(self) -> None:
        """Set `finalists` to as many as the time left can confirm. Call this after the search."""
        if self.finalists is None:
            tops, left = range(self._forecast.top, 0, -1), self.seconds_left
            self.finalists = next((t for t in tops if self._forecast.seconds([], t, 0) <= left), 0)

    def _shorten_to_fit(self, left: float) -> None:
        """Give all methods one limit of steps, which spares a baseline whose trials are short."""

        def seconds(steps: float) -> float:
            for search in self._searches.values():
                search.most_steps = steps
            return self._forecast.seconds([], top=0, more=self._forecast.pack)

        # Scoring can't be shortened, and must not leave training with nothing.
        allowed = max(_MARGIN * left, seconds(0) + left / 2)
        if seconds(math.inf) > allowed:
            seconds(max(bisect_right(range(_MOST_STEPS), allowed, key=seconds) - 1, 1))

    def _spent(self) -> float:
        """Return the fraction of training's time that has gone."""
        if self._training_began is None:
            return 0.0
        return 1 - self.seconds_left / (self._deadline - self._training_began)
