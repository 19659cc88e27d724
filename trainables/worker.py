"""This module holds the training loop, which carries out a `Job` one epoch at a time."""

import json
import math
import time
import traceback
from collections import defaultdict
from collections.abc import Generator, Mapping
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import Any

import torch

from trainables import checkpoints
from trainables.cuda import GRAPHS
from trainables.errors import TrainingFailed
from trainables.jobs import Job, Progress, checkpoint_path
from trainables.methods import get_method
from trainables.models import Factory, OnEncoder, parse_model
from trainables.packs.pack import Pack
from trainables.settings import as_first_stored
from trainables.storage import StoragePath
from trainables.tasks.task import Task

CHECKPOINT_SECONDS = 10.0
_CHECKPOINT_SHARE = 0.02
"""Checkpoints come less often than that if they would take more than this share of the time."""
_LONGEST_SECONDS = 600.0
"""They come at least this often, even after a save that had to wait out an outage."""
Reports = Generator[list[Progress], None, None]


class StorageError(OSError):
    """A checkpoint could not be written. That is no fault of the trial, which can be resumed."""


class BrokenDevice(TrainingFailed):
    """Every later CUDA call in this process would fail too, so its worker must be replaced."""


def start_pack(
    job: Job, task: Task, members: Mapping[int, Mapping[str, Any]], kind: type[Pack] = Pack
) -> Pack:
    """Build a pack of a job's ``members`` at their initial weights."""
    method = get_method(job.method)
    params = {trial: method.params.parse(given, "params") for trial, given in members.items()}
    shared = next(iter(params.values()))
    torch.default_generator.manual_seed(job.seed)
    model = parse_model(job.model)
    network = task.network(model, partial(method.unsupervised_head, task, shared))
    network.to(task.device, torch.float64 if shared.precision == "float64" else torch.float32)
    pack = kind.start(network, job.seed, params, method.keeps_average or shared.keeps_average())
    # Finite differences were validated only on CPUs. A GPU's float32 convolutions round to 10 bits.
    true_float32 = task.device.type == "cpu" and shared.precision == "float32"
    pack.layout.uses_finite_difference = true_float32 and model.allows_finite_difference
    if isinstance(model, OnEncoder) and model.finetune:
        pack.layout.rates = {"encoder": model.finetune_rate}
    # Others' modules may wait on the device or keep state in Python, which a graph would miss.
    elif task.device.type == "cuda" and not isinstance(model, Factory):
        architecture = model, network, shared.precision, task.dataset.input_shape
        pack.layout.architecture = repr(architecture)
    return pack


def run_job(
    job: Job, task: Task, folder: StoragePath | Path, fitting: dict[str, int] | None = None
) -> Reports:
    """Yield progress after each epoch. Closing the generator leaves checkpoints in ``folder``.

    A pack that raises is halved and retried, until only the members at fault have failed.
    ``fitting`` remembers, from job to job, how large a pack of each kind the memory holds.
    """
    fitting, kind = {} if fitting is None else fitting, _memory_key(job)
    task = task.holding_out(job.held_out)
    waiting = [list(job.members)]
    while waiting:
        trials = waiting.pop()
        if len(trials) > (most := fitting.get(kind, len(trials))):
            waiting += [trials[most:], trials[:most]]
            continue
        training = _Training(job, task, StoragePath.of(folder), trials)
        by_epoch = defaultdict(list)
        for trial, history in training.histories.items():
            by_epoch[history.epoch].append(trial)
        if len(by_epoch) > 1:
            waiting += by_epoch.values()
            continue
        try:
            yield from training.run()
        except StorageError:
            raise
        except Exception as error:
            if _has_broken_the_device(error, task.device):
                raise BrokenDevice(f"The GPU failed: {_reason(error).splitlines()[0]}") from error
            left = list(training.histories)
            if _is_out_of_memory(error) and GRAPHS.disable():
                waiting.append(left)
            elif len(left) == 1:
                reason = _reason(error)
                yield [Progress(left[0], "raised", reason=reason, traceback=traceback.format_exc())]
            elif _is_out_of_memory(error):
                fitting[kind] = len(left) * 2 // 3
                waiting.append(left)
            else:
                waiting += [left[len(left) // 2 :], left[: len(left) // 2]]


def _memory_key(job: Job) -> str:
    """Return a key that is equal for jobs whose members each need the same amount of memory."""
    varying, params = get_method(job.method).params.per_member, next(iter(job.members.values()))
    shared = {name: value for name, value in params.items() if name not in varying}
    return json.dumps([job.method, job.model, shared], sort_keys=True)


def _is_out_of_memory(error: Exception) -> bool:
    on_cpu = "can't allocate memory" in str(error)
    return on_cpu or isinstance(error, torch.OutOfMemoryError | MemoryError)


def _has_broken_the_device(error: Exception, device: torch.device) -> bool:
    """A library may report a sticky error in words of its own, so the device is tried as well."""
    if _is_out_of_memory(error):
        return False
    if isinstance(error, torch.AcceleratorError) or "CUDA error" in str(error):
        return True
    try:
        torch.ones(1, device=device).item()
    except RuntimeError as second:
        return not _is_out_of_memory(second)
    return False


def _reason(error: Exception) -> str:
    reason = f"{type(error).__name__}: {error}"
    if _is_out_of_memory(error):
        return f"Out of memory, even alone. Set params.micro_batch below the batch sizes. {reason}"
    return reason


class _Training:
    """This trains trials from one epoch on as a pack. ``histories`` drops those that diverge."""

    def __init__(self, job: Job, task: Task, folder: StoragePath, trials: list[int]) -> None:
        self._job, self._task, self._folder = job, task, folder
        started = time.monotonic()
        self.histories = dict(zip(trials, folder.each(self._read, trials), strict=True))
        self._save_seconds = 5 * (time.monotonic() - started)
        """The last save took this long. Until there is one, it is guessed from the reading."""

    def run(self) -> Reports:
        job, method = self._job, get_method(self._job.method)
        pack = start_pack(job, self._task, {trial: job.members[trial] for trial in self.histories})
        reached = self.histories[pack.trials[0]].epoch
        if reached:
            for member, trial in enumerate(pack.trials):
                self.histories[trial].restore(pack.state, member)
            yield self._report(pack, "running", since=0)
        last, saved = method.last_epoch(pack.shared), time.monotonic()
        stop = max(job.until or last, reached)
        for epoch in range(reached + 1, stop + 1):
            started = time.monotonic()
            method.train_epoch(pack, self._task, epoch)
            faults = self._finish_epoch(pack, epoch, started)
            reports = self._report(pack, "running", since=epoch - 1, faults=faults)
            if faults:
                for trial in faults:
                    del self.histories[trial]
                if not self.histories:
                    yield reports
                    return
                pack = pack.select([i for i, t in enumerate(pack.trials) if t not in faults])
            interval = max(CHECKPOINT_SECONDS, self._save_seconds / _CHECKPOINT_SHARE)
            if epoch < stop and time.monotonic() - saved > min(interval, _LONGEST_SECONDS):
                self._save(pack, done=False)
                saved = time.monotonic()
            try:
                yield reports
            except GeneratorExit:
                self._save(pack, done=epoch == last)
                raise
        if reached < stop:
            self._save(pack, done=stop == last)
        yield self._report(pack, "done" if stop == last else "paused", since=stop)

    def _finish_epoch(self, pack: Pack, epoch: int, started: float) -> dict[int, str]:
        """Score the epoch, and return the reason for each trial that diverged in it."""
        points, faults, dataset = pack.take_records(), {}, self._task.dataset
        if not dataset.refit:  # A run that learns from every label has none left to be scored on.
            scores = self._task.score(pack, dataset.validation, self._job.metric)
            for trial, (score, loss) in zip(pack.trials, scores, strict=True):
                points[trial] |= {"validation": score.value, "validation_loss": loss}
        seconds = (time.monotonic() - started) / len(pack)
        for trial, finite in zip(pack.trials, pack.finite(), strict=True):
            point = points[trial]
            self.histories[trial].seconds += seconds
            bad = [name for name, value in point.items() if not math.isfinite(value)]
            if bad or not finite:
                faults[trial] = f"Diverged in epoch {epoch}: NaN or inf in {[*bad, 'weights'][0]}"
            else:
                self.histories[trial].curve[epoch] = point
        return faults

    def _report(
        self, pack: Pack, state: Any, since: int, faults: Mapping[int, str] | None = None
    ) -> list[Progress]:
        faults, scores = faults or {}, {}
        if state == "done" and self._job.test:
            for name, split in self._task.dataset.held_out().items():
                scores[name] = self._task.score(pack, split, self._job.metric, probabilities=True)
        step_counts = pack.state["steps"].tolist()
        return [
            Progress(
                trial,
                "diverged" if trial in faults else state,
                {e: point for e, point in self.histories[trial].curve.items() if e > since},
                steps,
                self.histories[trial].seconds,
                faults.get(trial, ""),
                "",
                **{name: each[member][0] for name, each in scores.items()},
            )
            for member, (trial, steps) in enumerate(zip(pack.trials, step_counts, strict=True))
        ]

    def _read(self, trial: int) -> checkpoints.History:
        return checkpoints.read(checkpoint_path(self._folder, trial), partial(self._config, trial))

    def _save(self, pack: Pack, done: bool) -> None:
        """Return only when every member is stored, since a report may then call them done."""

        def serialised(member: int, trial: int) -> tuple[StoragePath, bytes]:
            tensors = {f"state/{key}": tensor[member] for key, tensor in pack.state.items()}
            if done:
                model = pack.state_dict(member, averaged=pack.shared.scores_average())
                tensors |= {f"model/{name}": tensor for name, tensor in model.items()}
            history = self.histories[trial]
            content = checkpoints.serialise(tensors, history, self._config(trial, history.epoch))
            return checkpoint_path(self._folder, trial), content

        started, files = time.monotonic(), starmap(serialised, enumerate(pack.trials))
        try:
            self._folder.each(lambda file: StoragePath.write(*file), files)
        except OSError as error:
            raise StorageError(str(error)) from error
        self._save_seconds = time.monotonic() - started

    def _config(self, trial: int, epoch: int) -> list[Any]:
        """Return all that shapes a trial up to ``epoch``. Siblings match until their trunk ends."""
        job, method = self._job, get_method(self._job.method)
        params = job.members[trial]
        if epoch <= (method.trunk_epoch(method.params.parse(params)) or 0):
            params = {k: v for k, v in params.items() if k not in method.after_trunk}
        return [
            job.method,
            as_first_stored(job.model),
            job.seed,
            params,
            self._task.dataset.fingerprint,
        ]
