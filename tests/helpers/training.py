"""Helpers for the tests of training. They need PyTorch and no Ray, Optuna or MLflow."""

import copy

import torch
from safetensors.torch import load_file

from trainables.dispatch import carry_out
from trainables.jobs import Job, checkpoint_path
from trainables.worker import run_job, start_pack

CPU = torch.device("cpu")
SMALL_MLP = {"name": "mlp", "hidden": [24, 16]}


def job_of(method, *members, model=SMALL_MLP, metric="error", seed=0, **options):
    return Job(method, model, seed, metric, dict(enumerate(members)), **options)


def pack_of(job, task):
    return start_pack(job, task, job.members)


def plain_copy(pack, member=0):
    """Copy one member into an ordinary module."""
    network = copy.deepcopy(pack.network)
    network.load_state_dict(pack.state_dict(member))
    return network.train()


def train(job, task, folder):
    """Return each trial's last report, and its whole curve."""
    folder.mkdir(exist_ok=True)
    last, curves = {}, {trial: {} for trial in job.members}
    for reports in run_job(job, task, folder):
        for progress in reports:
            last[progress.trial] = progress
            curves[progress.trial] |= progress.curve
    return last, curves


def train_here(scheduler, task, folder, workers=1, goes_on=lambda: True):
    """Carry out a scheduler's jobs in this process, giving ``workers`` of them an epoch in turn."""
    running = []
    while goes_on():
        while len(running) < workers and (job := scheduler.next_job()):
            running.append((job, carry_out(job, task, folder)))
        if not running:
            return
        job, reports = entry = running.pop(0)
        if (progress := next(reports, None)) is not None:
            scheduler.report(job, progress)
            running.append(entry)
        else:
            scheduler.release(job)


def saved(folder, trial):
    """Load a checkpoint's tensors without its history, which holds wall times."""
    return {k: v for k, v in load_file(checkpoint_path(folder, trial)).items() if k != "history"}


def assert_close(actual, expected, tolerance=1e-9):
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)
