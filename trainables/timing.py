"""Times a few real training steps, to estimate how long a sweep will take."""

import math
import time
from collections.abc import Iterator, Sequence

from trainables.jobs import Job
from trainables.methods import get_method
from trainables.packs.pack import Pack
from trainables.process import configured_torch
from trainables.tasks.task import Task
from trainables.worker import start_pack

_ENOUGH_SECONDS = 0.5


class _ShortPhases:
    """Stands in for a pack's `phase`: takes ``limit`` steps at most, and reckons for them all.

    Each phase is scaled up on its own, for a long one may have dearer steps than a short one.
    """

    def __init__(self, pack: Pack, limit: int) -> None:
        self._pack, self._limit = pack, limit
        self.steps, self.seconds_skipped = 0, 0.0

    def __call__(self, name: str, epoch: int, steps: Sequence[int]) -> Iterator[Pack]:
        if not any(steps):
            return
        few = [min(count, math.ceil(count * self._limit / max(steps))) for count in steps]
        started = time.perf_counter()
        yield from Pack.phase(self._pack, name, epoch, few)
        self._pack.finite()  # waits for a GPU
        self.seconds_skipped += (time.perf_counter() - started) * (sum(steps) / sum(few) - 1)
        self.steps += sum(steps)


def seconds_per_step(job: Job, task: Task, threads: int) -> float:
    """What a step of one of the job's trials takes, with its share of the scoring."""
    method = get_method(job.method)
    with configured_torch(threads):
        pack = start_pack(job, task, job.members)
        epochs = method.last_epoch(pack.shared)
        # The first round warms up. Epoch 2 is typical, where BL-JUST's first skips g.
        for attempt, limit in enumerate((1, 2, 8, 32)):
            pack.phase = phases = _ShortPhases(pack, limit)  # type: ignore[method-assign]
            started = time.perf_counter()
            method.train_epoch(pack, task, min(2, epochs))
            seconds = time.perf_counter() - started
            if attempt and seconds > _ENOUGH_SECONDS:
                break
        started = time.perf_counter()
        task.score(pack, task.dataset.validation, job.metric)
        scoring = time.perf_counter() - started
    steps = sum(method.steps(params) for params in pack.params)
    pace = (seconds + phases.seconds_skipped) / max(phases.steps, 1)
    return pace + scoring * epochs / max(steps, 1)
