"""Turns a running sweep's record into what the terminal view shows."""

import time

from dashboards.live import Snapshot
from sweeps.prepared import Prepared
from sweeps.record import Record, count_states, leaders

_LEADERS = 5


class Meter:
    """Progress is counted in training steps, for trials differ in length."""

    def __init__(self, prepared: Prepared, record: Record) -> None:
        self._prepared, self._record = prepared, record
        self._lengths: dict[int, int] = {}
        self._at_start = sum(trial.steps for trial in record.trials.values())
        self._first: tuple[float, int] | None = None
        """When this run's first steps were reported, and the count then."""

    def snapshot(self) -> Snapshot:
        spec, trials = self._prepared.spec, self._record.trials.values()
        for trial in trials:
            if trial.number not in self._lengths:
                self._lengths[trial.number] = self._prepared.spaces[trial.method].steps(
                    trial.params
                )
        done = sum(trial.steps for trial in trials)
        left = float(sum(self._lengths[t.number] - t.steps for t in trials if t.state == "running"))
        if trials:
            left += (spec.search.trials - len(trials)) * sum(self._lengths.values()) / len(trials)
        if self._first is None and done > self._at_start:
            self._first = time.monotonic(), done
        seconds_left = None
        if self._first and done > self._first[1] and time.monotonic() > self._first[0] + 1:
            seconds_left = left * (time.monotonic() - self._first[0]) / (done - self._first[1])
        searched = self._prepared.spaces[spec.method].searched
        return Snapshot(
            total=spec.search.trials,
            counts=count_states(trials),
            fraction=done / (done + left) if done else 0.0,
            seconds_left=seconds_left,
            metric=spec.search.metric,
            leaders=[
                (trial.number, trial.rank()[0], {name: trial.params[name] for name in searched})
                for trial in leaders(trials, spec.method)[:_LEADERS]
            ],
        )
