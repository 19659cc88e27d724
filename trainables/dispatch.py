"""Hands each kind of job to the code that carries it out."""

from collections.abc import Generator, Sequence
from pathlib import Path

from trainables.jobs import AnyJob, Fitted, Pace, Progress, SimpleJob, TimingJob
from trainables.simple.job import run_simple_job
from trainables.storage import StoragePath
from trainables.tasks.task import Task
from trainables.timing import measure_pace
from trainables.worker import run_job


def carry_out(
    job: AnyJob, task: Task, folder: StoragePath | Path, fitting: dict[str, int] | None = None
) -> Generator[Sequence[Progress | Fitted | Pace], None, None]:
    if isinstance(job, SimpleJob):
        yield [run_simple_job(job, task.dataset, StoragePath.of(folder))]
    elif isinstance(job, TimingJob):
        try:
            pace = measure_pace(job.job, task)
        except Exception:  # The trials meet the same fault, and training knows how to handle it.
            return
        yield [pace]
    else:
        yield from run_job(job, task, folder, fitting)
