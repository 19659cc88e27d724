"""Runs a scheduler's jobs on Ray Tune, one Tune trial a pack.

Tune keeps no state of ours: a resumed sweep starts a new Tuner, for ``Tuner.restore`` crashes on
a durable study and can't extend a finished one.
"""

import logging
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ray import tune
from ray.air._internal import usage
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from sweeps.environment import environment
from sweeps.execution.capacity import Capacity
from sweeps.search.scheduler import Scheduler
from trainables.jobs import Job
from trainables.tune_trainable import PackTrainable
from trainables.worker_context import WorkerContext

_WARM_SECONDS = 30.0
_REPORTS_A_SECOND = 4
"""Of all workers together. Each is a round trip to the driver, for which its worker waits."""
_REST_SECONDS = 0.025
"""For each worker: however many rest, they report no more often in all."""
_FAILED_STARTS = 5
"""In a row, beyond one for each worker. They are never a trial's fault."""
_NODE_DIED = re.compile(r"node (has died|was terminated|is dead)|node's death", re.IGNORECASE)
_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_FORCE_TRIAL_CLEANUP_S": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",  # the searcher keeps to a limit that changes
    "RAY_AIR_NEW_OUTPUT": "0",
}


class _Bridge:
    """The scheduler as Tune's hooks see it. An error in it stops Tune, and is raised after."""

    def __init__(
        self,
        scheduler: Scheduler,
        capacity: Capacity,
        tick: Callable[[], bool],
        warn: Callable[[str], None],
    ) -> None:
        self.scheduler, self.tick, self.warn, self._capacity = scheduler, tick, warn, capacity
        self.jobs: dict[str, Job] = {}
        self.unstarted: set[str] = set()
        self.idle: set[str] = set()
        """Tune trials that only keep a worker warm: a new one would take seconds."""
        self.idle_since: float | None = None
        """When the scheduler ran out of jobs, unless one has ended since."""
        self.has_spare = False
        """Whether Tune holds a worker that has no trial."""
        self.error: Exception | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its hooks for a restore that we never do

    def vacancies(self) -> int:
        is_starved = self.idle_since is not None and not self.keeps_warm()
        workers = self._capacity.workers(len(self.jobs) + 1 if is_starved else None)
        self.scheduler.pack = self._capacity.allocation.pack
        self.scheduler.time_budget.workers = max(workers, 1)
        return workers - len(self.jobs) - len(self.idle)

    def keeps_warm(self) -> bool:
        return self.idle_since is not None and time.monotonic() < self.idle_since + _WARM_SECONDS

    def suggest(self, trial_id: str) -> Any:
        has_room = self.vacancies() > 0
        if has_room and (job := self.scheduler.next_job()):
            self.jobs[trial_id] = job
            self.unstarted.add(trial_id)
            workers = self.scheduler.time_budget.workers
            return {"job": job, "bundle": min(max(workers / _REPORTS_A_SECOND, 1), 10)}
        if self.has_spare and self.unstarted:
            return None  # Tune then gives the spare worker to a job that still waits for its own
        if has_room:
            self.idle_since = self.idle_since or time.monotonic()
            if self.jobs and self.keeps_warm():
                self.idle.add(trial_id)
                return {"rest": min(_REST_SECONDS * self.scheduler.time_budget.workers, 1.0)}
        if not self.jobs:
            self.idle_since = None
            return Searcher.FINISHED
        return {"retire": True} if self.has_spare else None

    def end(self, trial_id: str) -> Job:
        self.idle_since = None
        self.unstarted.discard(trial_id)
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
        with self._bridge.guard():
            config = self._bridge.suggest(trial_id)
            self._bridge.has_spare = False
            return config
        return Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`_Results` hears of a job's end too, and in full."""
        self._bridge.idle.discard(trial_id)
        self._bridge.has_spare |= not error


class _NoPreference(FIFOScheduler):
    """Tune would give a freed worker to the oldest waiting trial, and kill the worker that is
    starting for it. With packs shorter than a start, new nodes would then never get going."""

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        return None


class _Results(tune.Callback):
    def __init__(self, bridge: _Bridge) -> None:
        self._bridge, self._failed_starts = bridge, 0

    def on_trial_start(self, iteration: int, trials: Any, trial: Trial, **_: Any) -> None:
        self._failed_starts = 0
        self._bridge.unstarted.discard(trial.trial_id)

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Trial, result: Any, **_: Any
    ) -> None:
        bridge = self._bridge
        with bridge.guard():
            if job := bridge.jobs.get(trial.trial_id):
                if result["done"]:
                    bridge.end(trial.trial_id)
                bridge.scheduler.report(job, result.pop("progress"))
            if "warning" in result:
                bridge.warn(result["warning"])
            if "storage_error" in result:
                raise OSError(result["storage_error"])

    def on_trial_error(self, iteration: int, trials: Any, trial: Trial, **_: Any) -> None:
        bridge = self._bridge
        with bridge.guard():
            if trial.trial_id not in bridge.jobs:
                return
            has_started = trial.trial_id not in bridge.unstarted
            job = bridge.end(trial.trial_id)
            # Trial.get_error looks where this file is only copied later.
            error = Path(trial.error_file).read_text(errors="replace").strip()
            cause = error.splitlines()[-1][:300]
            bridge.warn(f"A worker was lost, and its trials go on from their checkpoints. {cause}")
            is_suspect = has_started and not _NODE_DIED.search(error)
            bridge.scheduler.lose(job, f"Its worker kept dying. {cause}" if is_suspect else None)
            self._failed_starts += not has_started
            if self._failed_starts > _FAILED_STARTS + bridge.scheduler.time_budget.workers:
                raise OSError(f"No worker can start: {cause}")


class _Stop(tune.Stopper):
    def __init__(self, bridge: _Bridge) -> None:
        self._bridge = bridge

    def __call__(self, trial_id: str, result: Any) -> bool:
        bridge = self._bridge
        with bridge.guard():
            return trial_id in bridge.idle and (not bridge.keeps_warm() or bridge.vacancies() < 0)
        return True

    def stop_all(self) -> bool:
        bridge = self._bridge
        with bridge.guard():
            bridge.vacancies()  # which also renews the sweep's claim
            return not bridge.tick() or bool(bridge.error or bridge.scheduler.failure)
        return True


def tune_all(
    scheduler: Scheduler,
    context: WorkerContext,
    capacity: Capacity,
    tick: Callable[[], bool],
    warn: Callable[[str], None],
) -> None:
    """Train until there are no more jobs or workers, or ``tick``, called often, returns False."""
    bridge, allocation = _Bridge(scheduler, capacity, tick, warn), capacity.allocation
    trainable = tune.with_parameters(
        PackTrainable, context=context, threads=allocation.cpus, gpus=allocation.gpus
    )
    logger = logging.getLogger("ray.tune")
    level = logger.level
    with (
        tempfile.TemporaryDirectory() as scratch,
        environment(_TUNE_SETTINGS),
        patch.object(usage, "tag_callbacks"),  # a usage statistic, for which it imports all MLflow
    ):
        logger.setLevel(logging.CRITICAL)
        try:
            tune.Tuner(
                tune.with_resources(trainable, {"cpu": allocation.cpus, "gpu": allocation.gpus}),
                tune_config=tune.TuneConfig(
                    search_alg=_Packs(bridge),
                    scheduler=_NoPreference(),
                    num_samples=-1,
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
