"""Drives a real scheduler and record with invented training results."""

import math

import numpy as np

from sweeps.search.scheduler import Scheduler
from sweeps.spec.loading import load_spec
from sweeps.spec.preparing import prepare
from sweeps.store.record import Record
from tests.helpers.sweeps import QUICK
from trainables.jobs import Progress, checkpoint_path
from trainables.methods import get_method
from trainables.scoring.metrics import Score
from trainables.storage import StoragePath

DEFAULT_SEARCH = {"search": {"simple_models": False}, "params.epochs": 18}
SIZES = {"validation": 100, "test": 359}


def open_scheduler(folder, overrides=None, pack=4):
    (folder / "journal.log").touch()
    record = Record(folder / "journal.log")
    scheduler = Scheduler(prepare(load_spec(QUICK, overrides)), record, StoragePath.of(folder))
    scheduler.resize(1, pack)
    return scheduler, record


def error_of(params, seed=0):
    """Invent an error that is least at a rate of 0.001."""
    return abs(math.log(params.get("alpha", params.get("lr", 0.001)) / 0.001)) / 10


def _score(error, size):
    return Score((size * error - np.arange(size)).clip(0, 1), np.ones(size))


def answer(job, folder, error_of=error_of):
    method, reports = get_method(job.method), []
    for number, given in job.members.items():
        params, error = method.params(**given), error_of(given, job.seed)
        last = method.last_epoch(params)
        stop = job.until or last
        curve = {
            e: {"validation": round(error, 2), "validation_loss": error} for e in range(1, stop + 1)
        }
        scores = {name: _score(error, size) for name, size in SIZES.items() if job.test}
        checkpoint_path(folder, number).touch()
        state = "done" if stop == last else "paused"
        steps = method.steps(params)
        if stop < last:
            steps = (steps - given.get("n3", 0)) * stop // params.epochs
        reports.append(Progress(number, state, curve, steps, 0.003 * steps, **scores))
    return reports


def drive(scheduler, folder, workers=1, error_of=error_of, after_each=lambda: None):
    """Run the scheduler to its end, ending the oldest job first, and return the jobs."""
    jobs, running = [], []
    while True:
        while len(running) < workers and (job := scheduler.next_job()):
            running.append(job)
        if not running:
            assert scheduler.finished
            return jobs
        jobs.append(running.pop(0))
        scheduler.report(jobs[-1], answer(jobs[-1], folder, error_of))
        after_each()


def searched(record, method="bl-just"):
    return [t for t in record.trials.values() if (t.method, t.role) == (method, "search")]
