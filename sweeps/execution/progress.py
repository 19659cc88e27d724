"""Turns a running sweep's record into what the terminal view shows."""

import time

from dashboards.live import Snapshot
from sweeps.search.scheduler import Scheduler
from sweeps.spec.schema import Spec
from sweeps.store.ranking import leaders
from sweeps.store.record import Record, count_states

_LEADERS = 5


class ProgressMeter:
    """Measures progress in seconds of training, because trials differ in length and speed."""

    def __init__(self, spec: Spec, record: Record, scheduler: Scheduler) -> None:
        self._spec, self._record, self._scheduler = spec, record, scheduler
        self._at_start = self._seconds_trained()
        self._first: tuple[float, float] | None = None
        """This holds the time of this run's first report, and the seconds trained by then."""

    def snapshot(self) -> Snapshot:
        spec, trials, searches = self._spec, self._record.trials.values(), self._scheduler.searches
        now, done, left = time.monotonic(), self._seconds_trained(), self._scheduler.seconds_left()
        if self._first is None and done > self._at_start:
            self._first = now, done
        seconds_left = None
        if left and self._first and done > self._first[1] and now > self._first[0] + 1:
            seconds_left = left * (now - self._first[0]) / (done - self._first[1])
            seconds_left = max(min(seconds_left, self._scheduler.time_budget.seconds_left), 1)
        reruns = [trial for trial in trials if trial.role != "search"]
        searched = searches[spec.method].space.searched
        return Snapshot(
            metric=spec.search.metric,
            total=sum(search.budget for search in searches.values()),
            counts=count_states(trial for trial in trials if trial.role == "search"),
            confirmed=(sum(trial.state != "running" for trial in reruns), len(reruns)),
            fraction=done / (done + left) if done else 0.0,
            seconds_left=seconds_left,
            leaders=[
                (trial.number, trial.score(), {name: trial.params[name] for name in searched})
                for trial in leaders(trials, spec.method)[:_LEADERS]
            ],
        )

    def _seconds_trained(self) -> float:
        return sum(self._record.seconds.values())
