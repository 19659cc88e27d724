"""This module adapts the worker to Ray Tune, where one Tune trial carries out one `Job`."""

import socket
import time
from contextlib import ExitStack
from typing import Any

from ray import tune

from trainables.data.cache import UnwritableCache
from trainables.garbage import gc_frozen_imports
from trainables.jobs import Fitted, Pace, Progress
from trainables.worker_context import WorkerContext


class PackTrainable(tune.Trainable):
    """This actor is reused between jobs, so each worker imports PyTorch and loads the data once.

    A config with a ``job`` trains it, and reports every ``report_every`` seconds. A config with
    ``rest`` keeps the worker warm, and reports at that interval in seconds. A config with neither
    makes the worker give its resources back.
    """

    def setup(  # type: ignore[override]
        self, config: dict[str, Any], context: WorkerContext, threads: int, gpus: float
    ) -> None:
        self._stack, self._notes = ExitStack(), dict[str, str]()
        self._checkpoints, self._max_pack_sizes = context.probe.checkpoints, dict[str, int]()
        try:
            self._load_task(context, threads, gpus)
        except (OSError, UnwritableCache) as error:
            self._notes["storage_error"] = f"The node {socket.gethostname()} {error}"
        self.reset_config(config)

    def _load_task(self, context: WorkerContext, threads: int, gpus: float) -> None:
        # The driver imports this file too, and has no use for PyTorch.
        with gc_frozen_imports():
            import torch

            import trainables.dispatch  # noqa: F401  # Preload it for reset_config, with GC off.
            from trainables.process import configured_torch, worker_device
            from trainables.tasks.task import Task

        self._stack.enter_context(configured_torch(threads))
        device = worker_device(gpus)
        if gpus and device.type != "cuda":
            self._notes["warning"] = (
                f"PyTorch {torch.__version__} can't use the GPU of the node "
                f"{socket.gethostname()}, which trains on its cores instead."
            )
        datasets = self._stack.enter_context(context.received())
        self._tasks = {encoder: Task(dataset, device) for encoder, dataset in datasets.items()}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        from trainables.dispatch import carry_out

        self._rest, self._reports = new_config.get("rest"), None
        self._report_every = new_config.get("report_every", 0.0)
        if "job" in new_config and "storage_error" not in self._notes:
            job = new_config["job"]
            task = self._tasks.get(None) or self._tasks[job.model["encoder"]]
            self._reports = carry_out(job, task, self._checkpoints, self._max_pack_sizes)
        return True

    def step(self) -> dict[str, Any]:
        progress: list[Progress | Fitted | Pace] = []
        done = self._advance(progress)
        return {"progress": progress, "done": done, **self._notes}

    def _advance(self, progress: list[Progress | Fitted | Pace]) -> bool:
        if "storage_error" in self._notes:
            return True
        if self._rest:
            time.sleep(self._rest)
            return False
        if self._reports is None:
            raise RuntimeError("retired")  # Tune keeps one spare worker unless it has failed.
        deadline = time.monotonic() + self._report_every
        try:
            for reports in self._reports:
                progress += reports
                if time.monotonic() > deadline:
                    return False
        except OSError as error:
            self._notes["storage_error"] = str(error)
        return True

    def cleanup(self) -> None:
        with self._stack:
            if self._reports is not None:
                self._reports.close()
