"""Trains one fixed config in this process, without Ray."""

import time
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dashboards.live import View
from dashboards.text import score_text
from sweeps.exports.config import Config, members_of
from sweeps.exports.writer import Weights, model_weights
from sweeps.interrupts import Interrupts
from sweeps.spec.encoded import dataset_for
from sweeps.spec.preparing import Prepared
from trainables.data.dataset import Dataset
from trainables.errors import InputError, TrainingFailed
from trainables.jobs import Job, Progress, checkpoint_path
from trainables.methods import get_method
from trainables.scoring.blend import Blend
from trainables.scoring.metrics import positive_class, score_outputs
from trainables.simple import SIMPLE_MODELS

if TYPE_CHECKING:
    from trainables.tasks.task import Task


@dataclass
class Training:
    weights: dict[str, Weights] = field(default_factory=dict)
    """This holds the weights of each member."""
    scores: dict[str, float] = field(default_factory=dict)
    """This has ``validation`` and ``test``, if there are such rows that it didn't learn from."""
    seconds: float = 0.0


def train_config(
    prepared: Prepared, config: Config, checkpoints: Path, view: View, scored: bool
) -> Training:
    """Train each member in turn, as the trial whose number is its place among them."""
    from trainables.packs.batch import default_device
    from trainables.process import borrowed_torch
    from trainables.tasks.task import Task

    members, metric = members_of(config), config["search"]["metric"]
    dataset, training = dataset_for(prepared, config["model"], view.is_quiet), Training()
    if not dataset.has_rows and members.keys() != {config["method"]}:
        raise InputError("blend: other members need a table, or a frozen encoder's features.")
    splits = dataset.held_out() if scored else {}
    outputs: dict[str, dict[str, Any]] = {name: {} for name in splits}
    # Steps on rows are too short to split between threads.
    with Interrupts() as interrupts, borrowed_torch(1 if dataset.has_rows else None):
        task = Task(dataset, default_device())
        for number, (name, member) in enumerate(members.items()):
            if len(members) > 1:
                view.say(f"Training {name}")
            if name in SIMPLE_MODELS:
                from trainables.simple.fitting import fit
                from trainables.simple.tuning import outputs_on

                started, settings = time.monotonic(), SIMPLE_MODELS[name].parse(member["params"])
                arrays = training.weights[name] = fit(settings, dataset, dataset.labeled)
                training.seconds += time.monotonic() - started
                for part, split in splits.items():
                    outputs[part][name] = outputs_on(arrays, dataset, split.rows)
                continue
            params = {number: member["params"]}
            job = Job(name, member["model"], config["seed"], metric, params, scored, held_out=False)
            last = _train_network(job, task, checkpoints, view, interrupts)
            training.weights[name] = model_weights(
                checkpoint_path(checkpoints, number).read_bytes()
            )
            training.seconds += last.seconds
            for part in splits:
                outputs[part][name] = getattr(last, part).outputs
                training.scores[part] = getattr(last, part).value
    if config["blend"] and not dataset.transcribe:
        training.scores = {part: _blended(config, dataset, part, outputs[part]) for part in splits}
    return training


def _blended(config: Config, dataset: Dataset, part: str, outputs: dict[str, Any]) -> float:
    answers = Blend.parse(config["blend"]).answers(outputs, dataset.classes)
    labels, metric = getattr(dataset, part).labels, config["search"]["metric"]
    return score_outputs(*answers, labels, metric, positive_class(dataset)).value


def _train_network(
    job: Job, task: "Task", checkpoints: Path, view: View, interrupts: Interrupts
) -> Progress:
    from trainables.worker import run_job

    method, [params] = get_method(job.method), job.members.values()
    epochs = method.last_epoch(method.params.parse(params))
    with closing(run_job(job, task, checkpoints)) as reports:
        for [progress] in reports:
            if progress.state in ("diverged", "raised"):
                checkpoint_path(checkpoints, progress.trial).unlink(missing_ok=True)
                (checkpoints / "config.json").unlink(missing_ok=True)
                raise TrainingFailed(progress.reason)
            if epoch := max(progress.curve, default=0):
                score = progress.curve[epoch].get("validation")
                scored = "" if score is None else f": validation {score_text(score, job.metric)}"
                view.say(f"Epoch {epoch}/{epochs}{scored}")
            if interrupts.requested and progress.state != "done":
                view.say("Stopped. The same command resumes it.")
                raise KeyboardInterrupt
    return progress
