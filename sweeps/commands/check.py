"""``semisweep check`` shows what a sweep would do, and about how long it would take."""

import math
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from dashboards.live import View
from sweeps.execution.resources import Allocation, Node, allocate
from sweeps.search.kept_test import earlier_test, keep_test_rows
from sweeps.search.warm_start import earlier_winners
from sweeps.spec.encoded import dataset_to_time, store_of, time_encoding
from sweeps.spec.loading import SpecSource, load_spec
from sweeps.spec.preparing import Prepared, pinned
from trainables.data.reading import Reading
from trainables.errors import InputError

_START_SECONDS = 8.0
"""Starting and stopping Ray and its workers takes roughly this long."""
_LOAD_SECONDS = 4.0
"""A worker takes roughly this long to load an encoder."""
_SIMPLE_SECONDS = 1.5
"""Tuning a simple model on a few hundred labels takes roughly this long."""


class Plan(BaseModel):
    name: str
    method: str
    trials: dict[str, int]
    """This is the number of trials for each method, including the baselines."""
    min_trials: int | None
    """The search may stop at this many, if more gain nothing."""
    simple_models: list[str]
    splits: dict[str, int]
    refit: bool
    """If this is true, the labelled rows include the validation rows."""
    content: str
    classes: list[str]
    reading: Reading
    notes: list[str]
    warnings: list[str]
    model: dict[str, Any]
    searched: dict[str, Any]
    fixed: dict[str, Any]
    resources: str
    encoding: dict[str, int]
    """This is the number of inputs that each encoder has yet to encode."""
    encoding_seconds: float
    estimated_seconds: float
    """This includes the encoding."""
    disk_bytes: int
    """The decoded and encoded inputs take this much of a machine's cache."""


def check(spec: SpecSource, *, overrides: Mapping[str, Any] | None = None) -> Plan:
    """Validate a spec and its data, and time a few training steps here, without starting Ray."""
    given, warn = load_spec(spec, overrides), View().warn
    earlier_winners(given)
    given, _ = keep_test_rows(given, earlier_test(given, warn), warn)
    with pinned(given, quiet=False) as prepared:
        return _plan(prepared)


def _plan(prepared: Prepared) -> Plan:
    import torch

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    allocation = allocate(prepared, [Node(cores or 1, torch.cuda.device_count())])
    filled, dataset = prepared.spec, prepared.dataset
    space = prepared.spaces[filled.method]
    timed = {name: time_encoding(prepared, name, allocation.cpus) for name in prepared.encoders}
    encoding = sum(_LOAD_SECONDS + s / allocation.workers for count, s in timed.values() if count)
    encoded = sum(store_of(prepared, name).expected_bytes() for name in prepared.encoders)
    seconds = _START_SECONDS + encoding + _training_seconds(prepared, allocation)
    return Plan(
        name=filled.name,
        method=filled.method,
        trials=prepared.budgets,
        min_trials=filled.search.min_trials,
        simple_models=filled.search.simple_models or [],
        splits=dataset.sizes(),
        refit=dataset.refit,
        content=dataset.describe(),
        classes=list(dataset.classes),
        reading=dataset.reading,
        notes=list(dataset.notes),
        warnings=list(dataset.warnings),
        model=filled.model,
        searched={name: space.plain_entry(name) for name in space.searched},
        fixed=space.fixed,
        resources=str(allocation),
        encoding={name: count for name, (count, _) in timed.items()},
        disk_bytes=dataset.decoded_bytes + 2 * encoded,  # Training reads a copy of the encodings.
        encoding_seconds=round(encoding, 1),
        estimated_seconds=round(min(seconds, filled.search.time_limit or math.inf), 1),
    )


def _training_seconds(prepared: Prepared, allocation: Allocation) -> float:
    """Estimate the time of the first round of trials and all that follows it."""
    import torch

    from sweeps.search.forecast import Forecast
    from sweeps.search.method_search import MethodSearch
    from sweeps.store.record import Record
    from trainables.process import borrowed_torch
    from trainables.tasks.task import Task
    from trainables.timing import measure_pace

    settings, device = prepared.spec.search, torch.device("cuda" if allocation.gpus else "cpu")
    with tempfile.NamedTemporaryFile() as journal, borrowed_torch(allocation.cpus):
        record = Record(Path(journal.name))
        searches = [MethodSearch(method, prepared, record) for method in prepared.spaces]
        forecast = Forecast(settings, record, searches)
        forecast.workers, forecast.pack = allocation.workers, allocation.pack
        for job in (search.sample(allocation.pack) for search in searches):
            task = Task(dataset_to_time(prepared, job.model), device)
            try:
                forecast.paces[job.method] = measure_pace(job, task)
            except Exception as error:
                raise InputError(f"A training step of {job.method} failed: {error!r}") from error
        simple = _SIMPLE_SECONDS * len(settings.simple_models or ()) / allocation.workers
        return simple + forecast.seconds([], forecast.top)
