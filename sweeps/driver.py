"""One run of a sweep, from its record's present state to a finish, a stop or a failure."""

import shlex
import time
from collections import Counter
from contextlib import ExitStack
from importlib.metadata import version

from dashboards.live import View, open_view
from dashboards.text import describe_budgets, describe_data, describe_outcome
from sweeps import results
from sweeps.embedded_ray import ray_session
from sweeps.folder import Folder
from sweeps.interrupts import Interrupts
from sweeps.prepared import Prepared
from sweeps.progress import Meter
from sweeps.record import Record
from sweeps.resources import allot
from sweeps.scheduler import Scheduler
from sweeps.standings import leaders
from sweeps.summary import Status, Summary, SweepFailed
from sweeps.tracking import Tracker
from trainables.errors import InputError

_VIEW_SECONDS = 0.25
_SUMMARY_SECONDS = 5.0


class Driver:
    def __init__(self, prepared: Prepared, record: Record, folder: Folder, quiet: bool) -> None:
        self._prepared, self._spec = prepared, prepared.spec
        self._record, self._folder = record, folder
        self._view: View = open_view(quiet)
        self._scheduler = Scheduler(prepared, record, folder.checkpoints)
        self._meter = Meter(self._spec, record, self._scheduler)
        self._interrupts = Interrupts()
        self._started = self._shown = self._summarised = time.monotonic()
        self._seconds_before = record.get("seconds", 0.0)

    def run(self) -> Summary:
        spec, dataset, record = self._spec, self._prepared.dataset, self._record
        with self._interrupts, self._view:
            self._view.say(f"Sweep {spec.id}: {describe_budgets(self._prepared.budgets)}")
            for line in (describe_data(dataset.sizes(), dataset.describe()), *dataset.notes):
                self._view.say(line)
            self._folder.checkpoints.mkdir(exist_ok=True)
            self._set_status("running")
            tracker = Tracker(self._folder, self._view.warn)
            try:
                with ExitStack() as ray:
                    self._train_and_settle(ray)
                    tracker.finish()  # it sends the rest while Ray shuts down
            finally:
                tracker.close(patience=8 if self._interrupts.requested else 30)
            if tracker.run_id:
                record.put("mlflow_run_id", tracker.run_id)
            summary = self._save_summary()
        searched = list(self._prepared.spaces[spec.method].searched)
        failures = Counter(trial.reason for trial in record.trials.values() if trial.reason)
        handle = shlex.quote(str(self._folder.path))
        for line in describe_outcome(summary.model_dump(), searched, failures, handle):
            self._view.say(line)
        if summary.status == "stopped":
            raise KeyboardInterrupt
        if summary.status == "failed":
            raise SweepFailed(summary)
        return summary

    def _train_and_settle(self, ray: ExitStack) -> None:
        try:
            outcome = self._train(ray)
        except OSError as error:
            outcome = "failed", f"{error}. Mend that, then resume."
        except Exception as error:
            self._settle("failed", str(error) if isinstance(error, InputError) else repr(error))
            raise
        self._settle(*outcome)

    def _train(self, ray: ExitStack) -> tuple[Status, str | None]:
        scheduler = self._scheduler
        if not scheduler.finished:
            ray.enter_context(ray_session())
            self._interrupts.claim()
            self._tune(scheduler)
        self._view.show(self._meter.snapshot())
        if scheduler.failure:
            return "failed", scheduler.failure
        if not scheduler.finished:
            return "stopped", None
        if not leaders(self._record.trials.values(), self._spec.method):
            return "failed", "No trial gave a usable model."
        if self._spec.search.time_limit and any(
            s.budget < self._prepared.budgets[name] for name, s in scheduler.searches.items()
        ):
            self._view.say(
                "The time limit ended the search early. `semisweep resume` goes on with it."
            )
        return "finished", None

    def _tune(self, scheduler: Scheduler) -> None:
        import ray

        from sweeps.tuning import tune_all

        available = ray.cluster_resources()
        gpus = int(available.get("GPU", 0))
        if (
            gpus
            and version("torch").endswith("+cpu")
            and self._spec.resources.gpus_per_worker == "auto"
        ):
            self._view.warn("A GPU is here, but this build of PyTorch is for CPUs only.")
            gpus = 0
        allotment = allot(self._prepared, int(available.get("CPU", 0)), gpus)
        self._view.say(f"Training on {allotment}")
        scheduler.pack, scheduler.pacer.workers = allotment.pack, allotment.workers
        if not self._interrupts.requested:
            tune_all(scheduler, self._prepared, self._folder.checkpoints, allotment, self._tick)

    def _tick(self) -> bool:
        now = time.monotonic()
        if now - self._shown > _VIEW_SECONDS:
            self._view.show(self._meter.snapshot())
            self._shown = time.monotonic()
        if now - self._summarised > _SUMMARY_SECONDS:
            self._save_summary()
            self._summarised = time.monotonic()
        return not self._interrupts.requested

    def _settle(self, status: Status, error: str | None) -> None:
        """Write the folder's files, then the status that vouches for them."""
        self._record.commit()
        results.write_tables(self._record, self._folder)
        results.write_best(self._prepared, self._record, self._folder)
        self._set_status(status, error)

    def _set_status(self, status: Status, error: str | None = None) -> None:
        self._record.put("error", error)
        self._record.put("status", status)
        self._save_summary()

    def _save_summary(self) -> Summary:
        self._record.put("seconds", self._seconds_before + time.monotonic() - self._started)
        self._record.commit()
        return results.write_summary(self._prepared, self._record, self._folder)
