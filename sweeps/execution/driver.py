"""Drives a sweep from the current state of its record until it finishes, stops or fails."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from dashboards.live import Logged, View
from dashboards.text import describe_budgets, describe_outcome
from sweeps.environment import cache_folder, in_ray_job
from sweeps.execution.embedded_ray import ray_session
from sweeps.execution.progress import ProgressMeter
from sweeps.exports.contenders import write_best
from sweeps.interrupts import Interrupts
from sweeps.results.predictions import Predictions
from sweeps.results.report import Source, write_report
from sweeps.results.summarise import write_summary
from sweeps.results.summary import Status, Summary, SweepFailed
from sweeps.results.tables import write_tables
from sweeps.search.scheduler import Scheduler
from sweeps.spec.encoded import dataset_for, stores_of
from sweeps.spec.preparing import Prepared, shared_shards
from sweeps.spec.user_code import init_files
from sweeps.store import remote_storage
from sweeps.store.folder import TRAINED, Folder
from sweeps.store.ranking import leaders
from sweeps.store.record import Record
from sweeps.tracking.tracker import Tracker
from trainables.data.bundles import zip_files
from trainables.data.dataset import Dataset
from trainables.encoders.zero_shot import ZeroShotStore
from trainables.errors import InputError
from trainables.worker_context import NodeProbe, WorkerContext

if TYPE_CHECKING:
    from sweeps.execution.capacity import Capacity


class _Periodic:
    """Runs an action every ``seconds``, or less often if it takes over 2% of the driver's time."""

    def __init__(self, seconds: float, action: Callable[[], object]) -> None:
        self._seconds, self._action, self._due = seconds, action, time.monotonic() + seconds

    def do_if_due(self) -> None:
        if (started := time.monotonic()) > self._due:
            cost = time.thread_time()
            self._action()
            self._due = started + max(self._seconds, 50 * (time.thread_time() - cost))


def _with_resume_hint(error: OSError) -> str:
    return f"{str(error).rstrip('.')}. Mend that, then resume."


class Driver:
    def __init__(
        self, prepared: Prepared, record: Record, folder: Folder, view: View, started: float
    ) -> None:
        """``started`` is when the command began, by `time.monotonic`."""
        self._prepared, self._spec = prepared, prepared.spec
        self._record, self._folder, self._view = record, folder, Logged(view, folder.log)
        self._checkpoints = remote_storage.checkpoints_of(self._spec, folder)
        self._scheduler = Scheduler(prepared, record, self._checkpoints, started)
        self._meter = ProgressMeter(self._spec, record, self._scheduler)
        self._interrupts = Interrupts()
        self._tracker: Tracker | None = None
        self._redraw, self._summarise = (
            _Periodic(0.25, self._show),
            _Periodic(5, self._save_summary),
        )
        self._started, self._seconds_before = started, record.get("seconds", 0.0)

    def run(self) -> Summary:
        spec, dataset, record = self._spec, self._prepared.dataset, self._record
        with self._interrupts, self._view:
            self._view.reached("started")
            budgets = describe_budgets(
                self._prepared.budgets, spec.search.min_trials, spec.search.simple_models or ()
            )
            self._view.say(f"Sweep {spec.id}: {budgets}")
            for line in self._prepared.describe_data():
                self._view.say(line)
            for warning in dataset.warnings:
                self._view.warn(warning)
            record.put("reading", dataset.reading.model_dump())
            record.put("notes", [*dataset.warnings, *dataset.notes])
            record.put("ended_by", None)
            self._set_status("running")
            self._tracker = tracker = Tracker(self._folder, self._view)
            try:
                with ExitStack() as ray:
                    self._train_and_finalise(ray)
                    tracker.finish()  # the helper sends the rest while Ray shuts down
            except OSError as error:  # even the failure could not be recorded
                raise OSError(f"{self._folder.path}: {_with_resume_hint(error)}") from error
            finally:
                tracker.close(patience=8 if self._interrupts.requested else 30)
            summary = self._save_summary()
        searched = list(self._prepared.spaces[spec.method].searched)
        failures = Counter(trial.reason for trial in record.trials.values() if trial.reason)
        # A submitted sweep's folder is on the cluster, so its path is of no use to the user.
        outcome = summary.model_dump() | ({"folder": None} if in_ray_job() else {})
        for line in describe_outcome(outcome, searched, failures, tracker.browse()):
            self._view.say(line)
        remote_storage.send(spec, self._folder, self._folder.log.name)
        if summary.status == "stopped":
            raise KeyboardInterrupt
        if summary.status == "failed":
            raise SweepFailed(summary)
        return summary

    def _train_and_finalise(self, ray: ExitStack) -> None:
        try:
            outcome = self._train(ray)
        except OSError as error:
            outcome = "failed", _with_resume_hint(error)
        except Exception as error:
            self._finalise("failed", str(error) if isinstance(error, InputError) else repr(error))
            raise
        self._finalise(*outcome)

    def _train(self, ray: ExitStack) -> tuple[Status, str | None]:
        scheduler = self._scheduler
        scheduler.retention.delete_partial_files()
        scheduler.advance_stages()
        if not scheduler.finished:
            is_private = ray.enter_context(ray_session())
            self._interrupts.claim()
            self._tune(is_private)
        self._show()
        if scheduler.failure:
            return "failed", scheduler.failure
        if not scheduler.finished:
            return "stopped", None
        if not leaders(self._record.trials.values(), self._spec.method):
            return "failed", "No trial gave a usable model."
        ended_by = "time limit" if scheduler.time_budget.has_cut_search else None
        self._record.put("ended_by", "settled" if scheduler.rounds.is_settled else ended_by)
        return "finished", None

    def _tune(self, is_private: bool) -> None:
        from sweeps.execution.capacity import Capacity, ClusterCapacity
        from sweeps.execution.tune_bridge import tune_all

        spec, view = self._spec, self._view
        capacity = (Capacity if is_private else ClusterCapacity)(
            self._prepared, view, self._goes_on
        )
        probe = NodeProbe.create(self._checkpoints)
        try:
            capacity.check_nodes(probe)
            if not (self._goes_on() and (datasets := self._datasets(capacity, is_private))):
                return
            context = WorkerContext(datasets, probe, spec.python_path, cache_folder)
            if is_private:
                context = context.for_this_machine()
            if self._prepared.code.files:
                context = replace(context, code=self._prepared.code.zipped())
            files = init_files(spec)
            if self._prepared.dataset.encoding == "finetuned" and not is_private:
                files += [
                    path for each in self._prepared.encoders.values() for path in each.paths()
                ]
            if files:
                context = replace(context, weights=zip_files(files))
            if not is_private and (storage := remote_storage.storage_of(spec)):
                context = replace(context, shared_cache=storage / "decoded")
                context = replace(context, shards=shared_shards(spec))
                context.fill_shared_cache()
            view.say(f"Training on {'up to ' * (not is_private)}{capacity.allocation}")
            view.reached("training")
            while self._tick() and not self._scheduler.finished:
                capacity.refresh(unstarted=self._scheduler.unstarted)
                if capacity.workers:
                    tune_all(self._scheduler, context, capacity, self._tick, view)
                else:
                    time.sleep(0.2)
        finally:
            capacity.close()
            with suppress(OSError):
                probe.remove()

    def _datasets(self, capacity: "Capacity", is_private: bool) -> dict[str | None, Dataset]:
        """Return the data as each encoder gives it, or nothing if the sweep is stopped first."""
        from sweeps.execution.encoding import encode_on_workers

        prepared, datasets = self._prepared, dict[str | None, Dataset]()
        for name, source in prepared.encoders.items():
            unfilled = [store for store in stores_of(prepared, name) if store.missing()[0]]
            files = zip_files(source.paths()) if unfilled and not is_private else None
            for store in unfilled:
                self._view.reached("training")
                try:
                    if not encode_on_workers(store, files, capacity, self._goes_on, self._view):
                        return {}
                except OSError as error:
                    if not isinstance(store, ZeroShotStore):
                        raise
                    self._view.warn(f"{name}'s own transcripts can't be compared. {error}")
            if not unfilled:
                self._view.say(f"Every input is already encoded with {name}")
            datasets[name] = dataset_for(prepared, {"encoder": name})
        return datasets or {None: replace(prepared.dataset, examples=None)}

    def _tick(self) -> bool:
        self._redraw.do_if_due()
        return self._goes_on()

    def _goes_on(self) -> bool:
        self._summarise.do_if_due()
        self._interrupts.requested |= self._folder.stop_request.exists()
        return not self._interrupts.requested

    def _show(self) -> None:
        self._view.show(self._meter.snapshot())

    def _finalise(self, status: Status, error: str | None) -> None:
        """Write the results first and the final status after, so that the status implies them."""
        record, folder = self._record, self._folder
        record.flush()
        write_tables(record, folder)
        write_best(self._prepared, record, folder)
        remote_storage.send(self._spec, folder, *TRAINED)
        summary = self._set_status(status, error)
        write_report([Source(self._spec, record, summary, Predictions.of(folder))], folder.report)
        remote_storage.send(self._spec, folder, folder.report.name, folder.log.name)

    def _set_status(self, status: Status, error: str | None = None) -> Summary:
        self._record.put("error", error)
        self._record.put("status", status)
        return self._save_summary()

    def _save_summary(self) -> Summary:
        for key, value in self._tracker.found.items() if self._tracker else ():
            if self._record.get(key) != value:
                self._record.put(key, value)
        self._record.put("seconds", self._seconds_before + time.monotonic() - self._started)
        self._record.flush()
        summary = write_summary(self._prepared, self._record, self._folder)
        remote_storage.send(self._spec, self._folder, self._folder.summary.name)
        return summary
