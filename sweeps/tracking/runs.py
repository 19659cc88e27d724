"""Brings MLflow up to date with a sweep's record, as a parent run and a child run per trial.

MLflow's own tags say what has already been sent, so this can be interrupted and run again.
"""

import platform
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric

from dashboards.mlflow_ui import ORDER, STATE, SWEEP, run_page, saved_view, view_tag
from sweeps.results.summary import Summary
from sweeps.spec.schema import Spec
from sweeps.store.folder import Folder
from sweeps.store.record import Record, Trial
from sweeps.tracking.client import TrackedRun, experiment_of, milliseconds, safe_key, sweep_runs
from sweeps.tracking.figures import (
    EPOCH,
    SCORES,
    STANDING,
    TRIAL,
    Figures,
    Standings,
    no_standing,
    run_name,
    trial_figures,
)

_RUN_STATUS = {
    "running": "RUNNING",
    "complete": "FINISHED",
    "finished": "FINISHED",
    "pruned": "KILLED",
    "stopped": "KILLED",
    "failed": "FAILED",
}
_FILES = (
    "spec.yaml",
    "trials.parquet",
    "metrics.parquet",
    "predictions.parquet",
    "report.html",
    "summary.json",
    "best",
)
_PACKAGES = ("semisweep", "torch", "ray", "optuna", "mlflow", "numpy", "pyarrow")


class Runs:
    def __init__(self, client: MlflowClient, spec: Spec, record: Record, folder: Folder) -> None:
        self._client, self._spec, self._record, self._folder = client, spec, record, folder
        self.experiment_id = experiment_of(client, spec)
        runs = [TrackedRun(client, run) for run in sweep_runs(client, self.experiment_id, spec)]
        self._children = {int(run.tags[TRIAL]): run for run in runs if TRIAL in run.tags}
        self._created = record.get("created") or time.time()
        parent = next((run for run in runs if TRIAL not in run.tags), None)
        tags = {"method": spec.method, "role": "sweep"}
        self._parent = parent or self._create(str(spec.id), self._created, tags)
        self.parent_id = self._parent.id

    def _create(self, name: str, started: float, tags: dict[str, str]) -> TrackedRun:
        tags = {SWEEP: str(self._spec.id)} | tags
        run = self._client.create_run(self.experiment_id, milliseconds(started), tags, name)
        return TrackedRun(self._client, run)

    def send_start(self) -> None:
        """Send the view that the sweep's link opens, and its settings unless they were sent."""
        spec, parent = self._spec, self._parent
        searched = [safe_key(k) for k, v in spec.params.items() if isinstance(v, dict | list)]
        view = saved_view(str(spec.id), milliseconds(self._created), SCORES, searched)
        self._client.set_experiment_tag(self.experiment_id, view_tag(parent.id), view)
        params: dict[str, Any] = {}
        tags: dict[str, Any] = {STATE: "running"}
        if STATE not in parent.tags:
            params = {"method": spec.method, "seed": spec.seed, "metric": spec.search.metric}
            params |= {f"space.{name}": entry for name, entry in spec.params.items()}
            tags |= {f"version.{name}": version(name) for name in _PACKAGES}
            tags |= {"version.python": platform.python_version(), "data_source": spec.data.source}
            tags["data_fingerprint"] = spec.data_fingerprint
        parent.log(Figures({}, tags), 0, params)
        parent.set_status("RUNNING")

    def send_trial(self, trial: Trial, driver_is_running: bool) -> None:
        state = "stopped" if trial.state == "running" and not driver_is_running else trial.state
        run = self._children.get(trial.number)
        if run is None:
            tags = {TRIAL: str(trial.number), "mlflow.parentRunId": self.parent_id}
            tags |= {"method": trial.method, "role": trial.role}
            if trial.method != self._spec.method:
                tags["baseline"] = "true"
            if trial.parent is not None:
                tags["parent_trial"] = str(trial.parent)
            if trial.fold is not None:
                tags["fold"] = str(trial.fold)
            run = self._create(run_name(trial, state), trial.started, tags)
            self._children[trial.number] = run
        sent_state, sent_epoch = run.tags.get(STATE), int(run.tags.get(EPOCH, 0))
        # A run from an earlier release has no place in the table's order.
        if (sent_state, sent_epoch) != (state, trial.epoch) or ORDER not in run.tags:
            curves = [
                Metric(safe_key(name), value, milliseconds(trial.times[epoch]), epoch)
                for epoch, point in trial.curve.items()
                if epoch > sent_epoch
                for name, value in point.items()
            ]
            params = {} if sent_state else trial.params | {"seed": trial.seed}
            run.log(trial_figures(trial, state), trial.epoch, params, curves)
        run.set_status(_RUN_STATUS[state], trial.ended)

    def send_standings(self, summary: Summary) -> None:
        """Update the parent, the finalists and the winners, and those that no longer are."""
        standings = Standings(summary, self._record, run_page(self.experiment_id, self.parent_id))
        wanted = standings.of_trials()
        for number, run in self._children.items():
            if number in wanted or STANDING in run.tags:
                trial = self._record.trials[number]
                blank = no_standing(trial, Figures(run.metrics, run.tags))
                run.log(blank | wanted.get(number, Figures()), trial.epoch)
        winner = self._children.get(summary.best.trial) if summary.best else None
        figures = standings.of_sweep(run_page(self.experiment_id, winner.id) if winner else None)
        self._parent.log(figures, len(self._record.trials))

    def send_end(self, summary: Summary, before_each_file: Callable[[Path], None]) -> None:
        """Close the parent run once the driver has exited, and then add its files."""
        # If the summary still says "running", the driver was killed.
        state = "stopped" if summary.status == "running" else summary.status
        self._parent.log(Figures({}, {STATE: state}), 0)
        self._parent.set_status(_RUN_STATUS[state])
        for file in self._folder.files(*_FILES):
            within = file.parent.relative_to(self._folder.path).as_posix().removeprefix(".")
            before_each_file(file)
            self._client.log_artifact(self.parent_id, str(file), within or None)
