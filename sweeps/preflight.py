"""``semisweep check``: what a sweep would do, and about how long it would take."""

import os
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from sweeps.prepared import Prepared, prepare
from sweeps.resources import Allotment, allot
from sweeps.spec_files import SpecSource, load_spec
from trainables.errors import InputError
from trainables.jobs import Job

_START_SECONDS = 8.0
"""Roughly what starting and stopping Ray and its workers adds."""


class Plan(BaseModel):
    name: str
    method: str
    trials: int
    splits: dict[str, int]
    content: str
    classes: list[str]
    notes: list[str]
    model: dict[str, Any]
    searched: dict[str, Any]
    fixed: dict[str, Any]
    resources: str
    estimated_seconds: float


def check(spec: SpecSource, *, overrides: Mapping[str, Any] | None = None) -> Plan:
    """Validate a spec and its data, and time a few training steps here. Starts no Ray."""
    prepared = prepare(load_spec(spec, overrides), quiet=False)
    import torch

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    allotment = allot(prepared, cores or 1, torch.cuda.device_count())
    filled, dataset = prepared.spec, prepared.dataset
    space = prepared.spaces[filled.method]
    return Plan(
        name=filled.name,
        method=filled.method,
        trials=filled.search.trials,
        splits=dataset.sizes(),
        content=dataset.describe(),
        classes=list(dataset.classes),
        notes=list(dataset.notes),
        model=filled.model,
        searched={name: entry.plain() for name, entry in space.searched.items()},
        fixed=space.fixed,
        resources=str(allotment),
        estimated_seconds=round(_START_SECONDS + _training_seconds(prepared, allotment), 1),
    )


def _training_seconds(prepared: Prepared, allotment: Allotment) -> float:
    import optuna
    import torch

    from sweeps.sampling import ask_pack
    from trainables.tasks.task import Task
    from trainables.timing import seconds_per_trial

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    spec = prepared.spec
    task = Task(prepared.dataset, torch.device("cuda" if allotment.gpus else "cpu"))
    seconds = 0.0
    for method, space in prepared.spaces.items():
        drawn = [v for _, v in ask_pack(optuna.create_study(), space, spec.search, allotment.pack)]
        members = {number: space.separate(values)[1] for number, values in enumerate(drawn)}
        job = Job(method, space.separate(drawn[0])[0], spec.seed, spec.search.metric, members)
        try:
            seconds += seconds_per_trial(job, task, allotment.cpus) * spec.search.trials
        except Exception as error:
            raise InputError(f"A training step of {method} failed: {error!r}") from error
    return seconds / allotment.workers
