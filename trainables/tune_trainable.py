"""The Ray Tune face of the worker: one Tune trial carries out one `Job`."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ray import tune

from trainables.data.dataset import Dataset
from trainables.imports import collector_paused
from trainables.jobs import Progress
from trainables.plugins import extend_import_path

REPORT_SECONDS = 1.0
"""Epochs are reported in bundles this long, for each report is a round trip to the driver."""
_IDLE_SECONDS = 0.05


class PackTrainable(tune.Trainable):
    """Reused from job to job, so PyTorch is imported and the data placed once a worker."""

    def setup(  # type: ignore[override]
        self,
        config: dict[str, Any],
        dataset: Dataset,
        checkpoints: Path,
        python_path: Sequence[str],
        threads: int,
        gpu: bool,
    ) -> None:
        # The driver imports this file too, and has no use for PyTorch.
        with collector_paused():
            import torch

            from trainables.cpu import use_cores
            from trainables.tasks.task import Task
            from trainables.worker import default_device

        use_cores(threads)
        extend_import_path(python_path)
        # A worker that asked for no GPU can still see one.
        self._task = Task(dataset, default_device() if gpu else torch.device("cpu"))
        self._checkpoints = checkpoints
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        from trainables.worker import run_job

        job = new_config["job"]
        self._reports = job and run_job(job, self._task, self._checkpoints)
        return True

    def step(self) -> dict[str, Any]:
        if self._reports is None:  # kept warm until there is work
            time.sleep(_IDLE_SECONDS)
            return {"progress": [], "done": False}
        deadline = time.monotonic() + REPORT_SECONDS
        progress: list[Progress] = []
        try:
            for reports in self._reports:
                progress += reports
                if time.monotonic() > deadline:
                    return {"progress": progress, "done": False}
        except OSError as error:
            return {"progress": progress, "done": True, "storage_error": str(error)}
        return {"progress": progress, "done": True}

    def cleanup(self) -> None:
        if self._reports is not None:
            self._reports.close()
