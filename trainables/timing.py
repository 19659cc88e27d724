"""This module times a few real training steps, to estimate how long a sweep will take."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from trainables.jobs import Job, Pace
from trainables.methods import get_method
from trainables.packs.pack import Pack
from trainables.tasks.task import Task
from trainables.worker import start_pack

_ENOUGH_SECONDS = {"cpu": 0.2, "cuda": 2.0}
"""A GPU reaches its pace only once it has recorded its graphs, which takes some steps."""


class _ShortenedPack(Pack):
    """This pack takes at most ``limit`` steps of each phase, and estimates the time of the rest.

    Each phase is scaled up on its own, because steps cost more in some phases than in others.
    """

    limit, steps, seconds_skipped = 1, 0, 0.0

    def phase(self, name: str, epoch: int, steps: Sequence[int]) -> Iterator[Pack]:
        if not any(steps):
            return
        shortened = [min(count, math.ceil(count * self.limit / max(steps))) for count in steps]
        started = time.perf_counter()
        yield from super().phase(name, epoch, shortened)
        self.finite()  # This waits for the GPU to finish.
        self.seconds_skipped += (time.perf_counter() - started) * (sum(steps) / sum(shortened) - 1)
        self.steps += sum(steps)


def measure_pace(job: Job, task: Task) -> Pace:
    """Time the job's pack, and its first member alone."""
    task, members = task.holding_out(job.held_out), list(job.members.items())
    alone, scoring = _seconds_per_step(job, task, dict(members[:1]))
    further = alone
    if len(members) > 1:
        with suppress(RuntimeError, MemoryError):  # Training splits a pack that doesn't fit.
            packed = _seconds_per_step(job, task, job.members)[0] * len(members)
            further = min(max(packed - alone, 0) / (len(members) - 1), alone)
    rows = len(task.dataset.validation)
    return Pace(alone, further, scoring * (rows + len(task.dataset.test)) / rows)


def _seconds_per_step(job: Job, task: Task, members: Mapping[int, Any]) -> tuple[float, float]:
    """Estimate a trial's seconds a step, with validation spread over them, and a validation's."""
    method, pack = get_method(job.method), start_pack(job, task, members, _ShortenedPack)
    assert isinstance(pack, _ShortenedPack)
    epochs = method.last_epoch(pack.shared)
    # The first round warms up. Epoch 2 is timed, because BL-JUST's first epoch can skip g.
    for attempt, limit in enumerate((1, 2, 8, 32, 32)):
        pack.limit, pack.steps, pack.seconds_skipped = limit, 0, 0.0
        started = time.perf_counter()
        method.train_epoch(pack, task, min(2, epochs))
        seconds = time.perf_counter() - started
        if attempt and seconds > _ENOUGH_SECONDS[task.device.type]:
            break
    started = time.perf_counter()
    task.score(pack, task.dataset.validation, job.metric)
    scoring = time.perf_counter() - started
    steps = sum(method.steps(params) for params in pack.params)
    pace = (seconds + pack.seconds_skipped) / max(pack.steps, 1)
    return pace + scoring * epochs / max(steps, 1), scoring
