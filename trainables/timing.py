"""Times a few real training steps, to estimate how long a sweep will take."""

import time

from trainables.cpu import as_a_worker
from trainables.jobs import Job
from trainables.methods import get_method
from trainables.tasks.task import Task
from trainables.worker import start_pack

_ENOUGH_SECONDS = 0.5


def seconds_per_step(job: Job, task: Task, threads: int) -> float:
    """What a step of one of the job's trials takes, with its share of the scoring."""
    method = get_method(job.method)
    with as_a_worker(threads):
        pack = start_pack(job, task, job.members)
        epochs = method.last_epoch(pack.shared)
        # The first round warms up. Epoch 2 is typical, where BL-JUST's first skips g.
        for attempt, pack.step_limit in enumerate((1, 2, 8, 32)):
            taken, started = int(pack.state["steps"].sum()), time.perf_counter()
            method.train_epoch(pack, task, min(2, epochs))
            taken = int(pack.state["steps"].sum()) - taken
            seconds = time.perf_counter() - started
            if attempt and seconds > _ENOUGH_SECONDS:
                break
        started = time.perf_counter()
        task.score(pack, task.dataset.validation, job.metric)
        scoring = time.perf_counter() - started
    steps = sum(method.steps(params) for params in pack.params)
    return seconds / max(taken, 1) + scoring * epochs / max(steps, 1)
