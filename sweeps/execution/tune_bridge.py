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
from ray.tune.execution import class_cache
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from dashboards.live import View
from sweeps.environment import environment
from sweeps.execution.capacity import Capacity
from sweeps.search.scheduler import Scheduler
from trainables.jobs import AnyJob
from trainables.tune_trainable import PackTrainable
from trainables.worker_context import WorkerContext

_WARM_SECONDS = 30.0
_REPORTS_A_SECOND = 4
"""This counts all workers together. Each report is a round trip for which its worker waits."""
_REST_SECONDS = 0.025
"""An idle worker sleeps this long for each worker there is, so their total rate is constant."""
_FAILED_STARTS = 5
"""The sweep fails after this many failed starts in a row, beyond one for each worker."""
_NODE_DIED = re.compile(r"node (has died|was terminated|is dead)|node's death", re.IGNORECASE)
_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_FORCE_TRIAL_CLEANUP_S": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",  # the searcher keeps to a limit that changes
    "RAY_AIR_NEW_OUTPUT": "0",
}


class _JobSearcher(Searcher):
    """Offers the scheduler's jobs to Tune as trials, and reports their results back.

    Tune's hooks must not raise, so the first error is kept in `error` and stops the run.
    """

    def __init__(
        self, scheduler: Scheduler, capacity: Capacity, tick: Callable[[], bool], view: View
    ) -> None:
        super().__init__()
        self._scheduler, self._capacity, self._tick, self._view = scheduler, capacity, tick, view
        self._jobs: dict[str, AnyJob] = {}
        self._tune_trials: dict[str, Trial] = {}
        self._idle: set[str] = set()
        """These Tune trials only keep a worker warm, since a new one takes seconds to start."""
        self._idle_since: float | None = None
        """This is when the scheduler ran out of jobs, unless one has ended since."""
        self._has_spare = False
        """Whether Tune holds a worker that has no trial."""
        self._failed_starts = 0
        self.error: Exception | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its hooks for a restore that we never do

    def suggest(self, trial_id: str) -> Any:
        with self._guard():
            self._refresh()
            config, self._has_spare = self._next_config(trial_id), False
            return config
        return Searcher.FINISHED

    def on_trial_add(self, trial: Trial) -> None:
        if trial.trial_id in self._jobs:
            self._tune_trials[trial.trial_id] = trial

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        with self._guard():
            self._failed_starts = 0
            if job := self._jobs.get(trial_id):
                if result["done"]:
                    self._end(trial_id)
                self._scheduler.report(job, result["progress"])
                if result["done"]:
                    self._scheduler.release(job)
                result["progress"].clear()  # Tune keeps each trial's last result
            if "warning" in result:
                self._view.warn(result["warning"])
            if "storage_error" in result:
                raise OSError(result["storage_error"])

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if result:  # Tune passes a trial's last result to this hook alone
            self.on_trial_result(trial_id, result)
        self._idle.discard(trial_id)
        self._has_spare |= not error

    def on_trial_error(self, trial: Trial) -> None:
        with self._guard():
            if trial.trial_id not in self._jobs:
                return
            # Its status can't tell, since Tune marks a trial RUNNING when its actor fails to start.
            job, has_started = self._end(trial.trial_id), bool(trial.temporary_state.ray_actor)
            # Trial.get_error looks in a place to which this file is only copied later.
            error = Path(trial.error_file).read_text(errors="replace").strip()
            cause = error.splitlines()[-1][:300]
            self._view.warn(
                f"A worker was lost, and its trials go on from their checkpoints. {cause}"
            )
            is_suspect = has_started and not _NODE_DIED.search(error)
            self._scheduler.report_lost(job, cause if is_suspect else None)
            self._failed_starts = 0 if has_started else self._failed_starts + 1
            if self._failed_starts > _FAILED_STARTS + self._capacity.workers:
                raise OSError(f"No worker can start: {cause}")

    def should_release(self, trial_id: str) -> bool:
        if job := self._jobs.get(trial_id):
            return self._scheduler.is_overdue(job)
        return trial_id in self._idle and (not self._keeps_warm() or self._vacancies() < 0)

    def poll(self) -> bool:
        """Do the driver's periodic work, and return whether the run should go on."""
        with self._guard():
            self._refresh()
            return self._tick() and not (self.error or self._scheduler.failure)
        return False

    def _refresh(self) -> None:
        wanted = None
        if self._idle_since is not None:  # there is no job for another worker
            wanted = self._capacity.workers if self._keeps_warm() else len(self._jobs) + 1
        self._capacity.refresh(wanted, self._scheduler.unstarted)
        self._scheduler.resize(self._capacity.workers, self._capacity.allocation.pack)

    def _vacancies(self) -> int:
        return self._capacity.workers - len(self._jobs) - len(self._idle)

    def _keeps_warm(self) -> bool:
        return self._idle_since is not None and time.monotonic() < self._idle_since + _WARM_SECONDS

    def _next_config(self, trial_id: str) -> Any:
        has_room, workers = self._vacancies() > 0, self._capacity.workers
        if has_room and (job := self._scheduler.next_job()):
            self._jobs[trial_id] = job
            return {"job": job, "report_every": min(max(workers / _REPORTS_A_SECOND, 1), 10)}
        if self._has_spare and any(t.status == Trial.PENDING for t in self._tune_trials.values()):
            return None  # Tune then gives the spare worker to a job that still waits for its own
        if has_room:
            self._idle_since = self._idle_since or time.monotonic()
            if self._jobs and self._keeps_warm():
                self._idle.add(trial_id)
                return {"rest": min(_REST_SECONDS * workers, 1.0)}
        if not self._jobs:
            self._idle_since = None  # which releases the idle workers
            return Searcher.FINISHED
        return {"retire": True} if self._has_spare else None

    def _end(self, trial_id: str) -> AnyJob:
        self._idle_since = None
        del self._tune_trials[trial_id]
        return self._jobs.pop(trial_id)

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.error = self.error or error


class _TrialScheduler(FIFOScheduler):
    """Passes on the events that a searcher misses. A callback would make Tune import MLflow."""

    def __init__(self, searcher: _JobSearcher) -> None:
        super().__init__()
        self._searcher = searcher

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self._searcher.on_trial_add(trial)

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        self._searcher.on_trial_error(trial)

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Tune would give a freed worker to the oldest waiting trial, and kill the one starting
        for it. If packs are shorter than a start, new nodes would then never get any work."""


class _Stopper(tune.Stopper):
    def __init__(self, searcher: _JobSearcher) -> None:
        self._searcher = searcher

    def __call__(self, trial_id: str, result: Any) -> bool:
        return self._searcher.should_release(trial_id)

    def stop_all(self) -> bool:
        return not self._searcher.poll()


def tune_all(
    scheduler: Scheduler,
    context: WorkerContext,
    capacity: Capacity,
    tick: Callable[[], bool],
    view: View,
) -> None:
    """Train until there are no more jobs or workers, or ``tick``, called often, returns False."""
    searcher, allocation = _JobSearcher(scheduler, capacity, tick, view), capacity.allocation
    trainable = tune.with_parameters(
        PackTrainable, context=context, threads=allocation.cpus, gpus=allocation.gpus
    )
    logger = logging.getLogger("ray.tune")
    level = logger.level
    # Tune would copy the driver's AWS keys into workers' environments, and so into Ray's state.
    copied = {name for name in class_cache.ENV_VARS_TO_PROPAGATE if not name.startswith("AWS_")}
    with (
        tempfile.TemporaryDirectory() as scratch,
        environment(_TUNE_SETTINGS),
        patch.object(class_cache, "ENV_VARS_TO_PROPAGATE", copied),
    ):
        logger.setLevel(logging.CRITICAL)
        try:
            tune.Tuner(
                tune.with_resources(trainable, {"cpu": allocation.cpus, "gpu": allocation.gpus}),
                tune_config=tune.TuneConfig(
                    search_alg=searcher,
                    scheduler=_TrialScheduler(searcher),
                    num_samples=-1,
                    reuse_actors=True,
                    trial_dirname_creator=lambda trial: trial.trial_id,
                ),
                run_config=tune.RunConfig(
                    storage_path=scratch,
                    verbose=0,
                    # In a notebook, Tune's default would clear the cell's output.
                    progress_reporter=tune.CLIReporter(),
                    stop=_Stopper(searcher),
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                ),
            ).fit()
        finally:
            logger.setLevel(level)
    if searcher.error:
        raise searcher.error
