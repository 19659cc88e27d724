"""Drives a real scheduler and record with invented training results."""

import math

import numpy as np

from sweeps.prepared import prepare
from sweeps.record import Record
from sweeps.scheduler import Scheduler
from sweeps.spec_files import load_spec
from tests.sweeping import QUICK
from trainables.jobs import Progress, Score, checkpoint_path


def open_scheduler(folder, overrides=None, pack=4):
    (folder / "journal.log").touch()
    record = Record(folder / "journal.log")
    scheduler = Scheduler(prepare(load_spec(QUICK, overrides)), record, folder)
    scheduler.pack = pack
    return scheduler, record


def answer(job, folder):
    """Scores that are best at α = 0.003."""
    reports = []
    for number, params in job.members.items():
        error = abs(math.log(params["alpha"] / 0.003)) / 10
        point = {"validation": error, "validation_loss": error}
        test = Score(np.arange(100) < 100 * error, np.ones(100), error) if job.test else None
        checkpoint_path(folder, number).touch()
        reports.append(Progress(number, "done", {1: point, 2: point}, 10, 0.1, test=test))
    return reports


def drive(scheduler, folder):
    """To the end, one job at a time. Returns the jobs."""
    jobs = []
    while job := scheduler.next_job():
        jobs.append(job)
        scheduler.report(job, answer(job, folder))
    assert scheduler.finished
    return jobs
