"""Trains one fixed config in this process, without Ray."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from dashboards.live import View
from sweeps.exports.writer import model_weights
from sweeps.interrupts import Interrupts
from sweeps.spec.encoded import dataset_for
from sweeps.spec.preparing import Prepared
from trainables.errors import TrainingFailed
from trainables.jobs import Curve, Job, Progress, checkpoint_path


def train_config(
    prepared: Prepared, config: Mapping[str, Any], checkpoints: Path, view: View, test: bool
) -> tuple[Progress, bytes]:
    """Train as trial 0, and return the last report, with the whole curve, and the weights."""
    from trainables.packs.batch import default_device
    from trainables.process import borrowed_torch
    from trainables.tasks.task import Task
    from trainables.worker import run_job

    metric, members = config["search"]["metric"], {0: config["params"]}
    job = Job(config["method"], config["model"], config["seed"], metric, members, test)
    method, curve = prepared.spaces[job.method].method, Curve()
    epochs = method.last_epoch(method.params.parse(config["params"]))
    dataset = dataset_for(prepared, job.model, view.is_quiet)
    threads = 1 if dataset.profile in ("table", "features") else None  # too short to split
    with Interrupts() as interrupts, borrowed_torch(threads):
        task = Task(dataset, default_device())
        with closing(run_job(job, task, checkpoints)) as reports:
            for [progress] in reports:
                curve |= progress.curve
                if progress.state in ("diverged", "raised"):
                    checkpoint_path(checkpoints, 0).unlink(missing_ok=True)
                    (checkpoints / "config.json").unlink(missing_ok=True)
                    raise TrainingFailed(progress.reason)
                if progress.curve:
                    score = f": validation {curve[max(curve)]['validation']:.1%}"
                    view.say(f"Epoch {max(curve)}/{epochs}{score * (not config['data']['refit'])}")
                if interrupts.requested and progress.state != "done":
                    view.say("Stopped. The same command resumes it.")
                    raise KeyboardInterrupt
    weights = model_weights(checkpoint_path(checkpoints, 0).read_bytes())
    assert weights is not None
    return replace(progress, curve=curve), weights
