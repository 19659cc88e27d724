"""This module times a few real training steps, to estimate how long a sweep will take."""

import math
import time
from collections.abc import Iterator, Sequence

from trainables.jobs import Job
from trainables.methods import get_method
from trainables.packs.pack import Pack
from trainables.process import borrowed_torch
from trainables.tasks.task import Task
from trainables.worker import start_pack

_ENOUGH_SECONDS = 0.5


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


def seconds_per_step(job: Job, task: Task, threads: int) -> float:
    """Estimate the seconds that one trial takes per step, with validation spread over the steps."""
    method, task = get_method(job.method), task.holding_out(job.held_out)
    with borrowed_torch(threads):
        pack = start_pack(job, task, job.members, _ShortenedPack)
        assert isinstance(pack, _ShortenedPack)
        epochs = method.last_epoch(pack.shared)
        # The first round warms up. Epoch 2 is timed, because BL-JUST's first epoch can skip g.
        for attempt, limit in enumerate((1, 2, 8, 32)):
            pack.limit, pack.steps, pack.seconds_skipped = limit, 0, 0.0
            started = time.perf_counter()
            method.train_epoch(pack, task, min(2, epochs))
            seconds = time.perf_counter() - started
            if attempt and seconds > _ENOUGH_SECONDS:
                break
        started = time.perf_counter()
        task.score(pack, task.dataset.validation, job.metric)
        scoring = time.perf_counter() - started
    steps = sum(method.steps(params) for params in pack.params)
    pace = (seconds + pack.seconds_skipped) / max(pack.steps, 1)
    return pace + scoring * epochs / max(steps, 1)
