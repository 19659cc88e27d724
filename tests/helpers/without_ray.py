"""Trains a sweep in its driver's process, for the tests that doubt something other than Ray.

Starting Ray and a worker is most of what a small sweep costs. The journal, the checkpoints, the
exports and MLflow stay real. ``python -m tests.helpers.without_ray`` is the command line.
"""

from contextlib import contextmanager, nullcontext
from unittest.mock import patch

from sweeps.spec.encoded import dataset_for, fill, stores_of
from sweeps.spec.preparing import open_cache


def train_sweep(prepared, scheduler, checkpoints, goes_on=lambda: True):
    from tests.helpers.training import CPU, train_here
    from trainables.tasks.task import Task

    for store in (each for name in prepared.encoders for each in stores_of(prepared, name)):
        fill(store, open_cache())
    pack, is_small = prepared.spec.resources.pack, prepared.dataset.profile in ("table", "features")
    scheduler.resize(1, pack if pack != "auto" else 4 if is_small else 1)
    task = Task(dataset_for(prepared, prepared.spec.model), CPU)
    train_here(scheduler, task, checkpoints, goes_on=goes_on)


@contextmanager
def without_ray():
    def train(driver, is_private):
        train_sweep(driver._prepared, driver._scheduler, driver._checkpoints, driver._tick)

    with (
        patch("sweeps.execution.driver.ray_session", lambda: nullcontext(True)),
        patch("sweeps.execution.driver.Driver._tune", train),
    ):
        yield


if __name__ == "__main__":
    from sweeps.cli import main

    with without_ray():
        main()
