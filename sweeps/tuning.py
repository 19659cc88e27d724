"""Runs a scheduler's jobs on Ray Tune, one Tune trial a pack.

Tune keeps no state of ours: a resumed sweep starts a new Tuner, for ``Tuner.restore`` crashes on
a durable study and can't extend a finished one.
"""

import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from sweeps.embedded_ray import environment
from sweeps.prepared import Prepared
from sweeps.resources import Allotment
from sweeps.scheduler import Scheduler
from trainables.jobs import Job
from trainables.tune_trainable import PackTrainable

_WARM_SECONDS = 30.0
_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_FORCE_TRIAL_CLEANUP_S": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "RAY_AIR_NEW_OUTPUT": "0",
}


class _Bridge:
    """The scheduler as Tune's hooks see it. An error in it stops Tune, and is raised after."""

    def __init__(self, scheduler: Scheduler, tick: Callable[[], bool]) -> None:
        self.scheduler, self.tick = scheduler, tick
        self.jobs: dict[str, Job] = {}
        self.idle: set[str] = set()
        """Tune trials that only keep a worker warm: a new one would take seconds."""
        self.idle_since: float | None = None
        """When the scheduler ran out of jobs, unless one has ended since."""
        self.error: Exception | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its hooks for a restore that we never do

    def keeps_warm(self) -> bool:
        return self.idle_since is not None and time.monotonic() < self.idle_since + _WARM_SECONDS

    def end(self, trial_id: str) -> Job:
        self.idle_since = None
        return self.jobs.pop(trial_id)

    @contextmanager
    def guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.error = self.error or error


class _Packs(Searcher):
    def __init__(self, bridge: _Bridge) -> None:
        super().__init__()
        self._bridge = bridge

    def suggest(self, trial_id: str) -> Any:
        bridge = self._bridge
        with bridge.guard():
            if job := bridge.scheduler.next_job():
                bridge.jobs[trial_id] = job
                return {"job": job}
        if not bridge.jobs:
            bridge.idle_since = None
            return Searcher.FINISHED
        bridge.idle_since = bridge.idle_since or time.monotonic()
        if bridge.keeps_warm():
            bridge.idle.add(trial_id)
            return {"job": None}
        return None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`_Results` hears of it too, and in full."""


class _Results(tune.Callback):
    def __init__(self, bridge: _Bridge) -> None:
        self._bridge = bridge

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Trial, result: Any, **_: Any
    ) -> None:
        bridge = self._bridge
        if trial.trial_id in bridge.idle:
            return
        with bridge.guard():
            job = bridge.end(trial.trial_id) if result["done"] else bridge.jobs[trial.trial_id]
            bridge.scheduler.report(job, result.pop("progress"))
            if "storage_error" in result:
                raise OSError(result["storage_error"])

    def on_trial_error(self, iteration: int, trials: Any, trial: Trial, **_: Any) -> None:
        with self._bridge.guard():
            if trial.trial_id in self._bridge.jobs:
                job = self._bridge.end(trial.trial_id)
                error = trial.get_error()
                detail = str(error).strip().splitlines()[-1:] if error else []
                self._bridge.scheduler.lose(job, " ".join(["Its worker kept dying.", *detail]))


class _Stop(tune.Stopper):
    def __init__(self, bridge: _Bridge) -> None:
        self._bridge = bridge

    def __call__(self, trial_id: str, result: Any) -> bool:
        return trial_id in self._bridge.idle and not self._bridge.keeps_warm()

    def stop_all(self) -> bool:
        bridge = self._bridge
        with bridge.guard():
            return not bridge.tick() or bool(bridge.error or bridge.scheduler.failure)
        return True


def tune_all(
    scheduler: Scheduler,
    prepared: Prepared,
    checkpoints: Path,
    allotment: Allotment,
    tick: Callable[[], bool],
) -> None:
    """Train until the scheduler has no more, or ``tick``, called often, returns False."""
    bridge = _Bridge(scheduler, tick)
    trainable = tune.with_parameters(
        PackTrainable,
        dataset=prepared.dataset,
        python_path=prepared.spec.python_path,
        checkpoints=checkpoints,
        threads=allotment.cpus,
        gpu=bool(allotment.gpus),
    )
    logger = logging.getLogger("ray.tune")
    level = logger.level
    with tempfile.TemporaryDirectory() as scratch, environment(_TUNE_SETTINGS):
        logger.setLevel(logging.CRITICAL)
        try:
            tune.Tuner(
                tune.with_resources(trainable, {"cpu": allotment.cpus, "gpu": allotment.gpus}),
                tune_config=tune.TuneConfig(
                    search_alg=_Packs(bridge),
                    num_samples=-1,
                    max_concurrent_trials=allotment.workers,
                    reuse_actors=True,
                    trial_dirname_creator=lambda trial: trial.trial_id,
                ),
                run_config=tune.RunConfig(
                    storage_path=scratch,
                    verbose=0,
                    callbacks=[_Results(bridge)],
                    stop=_Stop(bridge),
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                ),
            ).fit()
        finally:
            logger.setLevel(level)
    if bridge.error:
        raise bridge.error
