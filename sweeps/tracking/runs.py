"""Brings MLflow up to date with a sweep's record, as a parent run and a child run per trial.

MLflow's own tags say what has already been sent, so this can be interrupted and run again.
"""

import hashlib
import json
import os
import platform
import re
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from dashboards.mlflow_ui import saved_view
from dashboards.text import describe_export
from sweeps.environment import default_store, home, sqlite_uri, tracking_uri
from sweeps.results.outcome import Outcome
from sweeps.results.summary import Summary
from sweeps.spec.schema import Spec
from sweeps.store.folder import Folder
from sweeps.store.ranking import find_winner
from sweeps.store.record import Record, Trial

_SWEEP, _TRIAL, _EPOCH, _STATE, _RANK_LABEL = (
    f"semisweep.{tag}" for tag in ("id", "trial", "epoch", "state", "standing")
)
_RUN_STATUS = {
    "running": "RUNNING",
    "complete": "FINISHED",
    "finished": "FINISHED",
    "pruned": "KILLED",
    "stopped": "KILLED",
    "failed": "FAILED",
}
_RELATIONS = {"search": "from", "confirm": "confirms", "final": "final fit of"}
_MAX_METRICS, _MAX_PARAMS, _MAX_TEXT = 800, 100, 5000
_FILES = ("spec.yaml", "trials.parquet", "metrics.parquet", "report.html", "summary.json", "best")
_PACKAGES = ("semisweep", "torch", "ray", "optuna", "mlflow", "numpy", "pyarrow")


def connect() -> MlflowClient:
    if not os.environ.get("MLFLOW_TRACKING_URI"):
        create_default_store()
    return MlflowClient(tracking_uri())


def create_default_store() -> None:
    """Build the database elsewhere and link it in, because a half-created one never opens."""
    if default_store().exists():
        return
    home().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home(), prefix=".new-store-") as scratch:
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

        path = Path(scratch) / "mlflow.db"
        SqlAlchemyStore(sqlite_uri(path), (home() / "artifacts").as_uri()).engine.dispose()
        try:
            os.link(path, default_store())
        except FileExistsError:  # another sweep was quicker
            return


@dataclass
class _Sent:
    run_id: str
    state: str = ""
    status: str = "RUNNING"
    epoch: int = 0
    label: str = ""


class Runs:
    def __init__(self, client: MlflowClient, spec: Spec, record: Record, folder: Folder) -> None:
        self._client, self._spec, self._record, self._folder = client, spec, record, folder
        self.experiment_id = experiment_of(client, spec)
        existing = sweep_runs(client, self.experiment_id, spec)
        self._sent = {run.data.tags.get(_TRIAL): _sent(run) for run in existing}
        if None not in self._sent:
            tags = {_SWEEP: spec.id, "method": spec.method, "role": "sweep"}
            started = record.get("created") or time.time()
            run = client.create_run(self.experiment_id, _ms(started), tags, spec.id)
            self._sent[None] = _Sent(run.info.run_id)
        self.parent_id = self._sent[None].run_id

    def send_trial(self, trial: Trial, driver_is_running: bool) -> None:
        state = "stopped" if trial.state == "running" and not driver_is_running else trial.state
        sent = self._sent.get(str(trial.number))
        if sent is None:
            tags = {_SWEEP: self._spec.id, _TRIAL: str(trial.number)}
            tags["mlflow.parentRunId"] = self.parent_id
            tags |= {"method": trial.method, "role": trial.role}
            if trial.method != self._spec.method:
                tags["baseline"] = "true"
            name = f"{trial.method}-{trial.number}"
            if trial.parent is not None:
                tags["parent_trial"] = str(trial.parent)
                name += f" ({_RELATIONS[trial.role]} {trial.parent})"
            if trial.fold is not None:
                tags["fold"] = str(trial.fold)
            run = self._client.create_run(self.experiment_id, _ms(trial.started), tags, name)
            sent = self._sent[str(trial.number)] = _Sent(run.info.run_id)
        if (sent.state, sent.epoch) != (state, trial.epoch):
            metrics = [
                Metric(_key(name), value, _ms(trial.times[epoch]), epoch)
                for epoch, point in trial.curve.items()
                if epoch > sent.epoch
                for name, value in point.items()
            ]
            params = {} if sent.state else trial.params | {"seed": trial.seed}
            notes = {"reason": trial.reason} if trial.reason else {}
            notes |= {"pruned": "true"} if state == "pruned" else {}
            self._log(sent.run_id, metrics, params, notes | {_EPOCH: trial.epoch, _STATE: state})
            sent.state, sent.epoch = state, trial.epoch
        self._set_status(sent, state, trial.ended)

    def send_ranking(self) -> None:
        """Tag each method's finalists and winner, and log the test scores of the winner's runs."""
        trials, tested = self._record.trials, dict[int, float]()
        wanted = {t.family: "finalist" for t in trials.values() if t.role == "confirm"}
        outcome = Outcome.of(self._record)
        for method in (self._spec.method, *self._spec.search.baselines):
            best = find_winner(trials, method)
            if best and outcome and (result := outcome.result_of(best)):
                if values := result.tests:
                    tested |= {run.number: v for run, v in zip(best.tested, values, strict=True)}
                    tested[best.trial.number] = fmean(values)
                    wanted |= {run.number: "tested" for run in best.tested}
                is_baseline = method != self._spec.method
                wanted[best.trial.number] = "best baseline" if is_baseline else "winner"
        for key, sent in self._sent.items():
            if key is not None and sent.label != (label := wanted.get(int(key), "")):
                self._send_label(trials[int(key)], sent, label, tested.get(int(key)))

    def _send_label(self, trial: Trial, sent: _Sent, label: str, test: float | None) -> None:
        confirmed = any(
            t.parent == trial.number and t.role == "confirm" for t in self._record.trials.values()
        )
        tags = {"finalist": "true"} if confirmed else {}
        if label == "winner":
            tags["winner"] = "true"
        elif "winner" in self._client.get_run(sent.run_id).data.tags:  # the sweep was extended
            self._client.delete_tag(sent.run_id, "winner")
        if trial.role == "search":
            name = f"{trial.method}-{trial.number}" + f" ({label})" * bool(label)
            tags["mlflow.runName"] = name
        metrics = [] if test is None else [Metric("test", test, _ms(time.time()), trial.epoch)]
        self._log(sent.run_id, metrics, {}, tags | {_RANK_LABEL: label})
        sent.label = label

    def send_sweep(
        self, driver_is_running: bool, after_each_file: Callable[[], None] = lambda: None
    ) -> None:
        """Update the parent run. Once the driver has exited, add the outcome and the files."""
        parent, spec = self._sent[None], self._spec
        summary = Summary.model_validate_json(self._folder.summary.read_bytes())
        # If the driver has exited and the summary still says "running", the driver was killed.
        ended = "stopped" if summary.status == "running" else summary.status
        state: str = "running" if driver_is_running else ended
        if not parent.state:
            searched = [_key(k) for k, v in spec.params.items() if isinstance(v, dict | list)]
            view_tag = saved_view(parent.run_id, searched)
            self._client.set_experiment_tag(self.experiment_id, *view_tag)
            params = {"method": spec.method, "seed": spec.seed, "metric": spec.search.metric}
            params |= {f"space.{name}": entry for name, entry in spec.params.items()}
            origin: dict[str, Any] = {f"version.{name}": version(name) for name in _PACKAGES}
            origin |= {"version.python": platform.python_version(), "data_source": spec.data.source}
            origin["data_fingerprint"] = spec.data_fingerprint
            self._log(parent.run_id, [], params, origin)
        metrics, tags = [], {_STATE: state}
        if not driver_is_running:
            values: dict[str, Any] = {f"trials_{s}": count for s, count in summary.trials.items()}
            if best := summary.best:
                values |= {"validation": best.validation, "test": best.test}
                tags["best_trial"] = str(best.trial)
            for others in (summary.baselines, summary.simple_models):
                values |= {_key(f"test_{name}"): other.test for name, other in others.items()}
            if export := summary.export:
                values |= {f"export_{name}": value for name, value in export.metrics.items()}
                tags["export"] = describe_export(export.model_dump())
            tags["mlflow.note.content"] = _escape_markdown(summary.verdict or summary.error or "")
            now, step = _ms(time.time()), len(self._record.trials)
            metrics = [Metric(k, v, now, step) for k, v in values.items() if v is not None]
            for file in self._folder.files(*_FILES):
                within = file.parent.relative_to(self._folder.path).as_posix().removeprefix(".")
                self._client.log_artifact(parent.run_id, str(file), within or None)
                after_each_file()
        if metrics or parent.state != state:
            self._log(parent.run_id, metrics, {}, tags)
            parent.state = state
        self._set_status(parent, state, None)

    def _set_status(self, sent: _Sent, state: str, ended: float | None) -> None:
        status = _RUN_STATUS[state]
        if status == sent.status:
            return
        if status == "RUNNING":
            self._client.update_run(sent.run_id, status)
        else:
            self._client.set_terminated(sent.run_id, status, _ms(ended or time.time()))
        sent.status = status

    def _log(
        self,
        run_id: str,
        metrics: Sequence[Metric],
        params: Mapping[str, Any],
        tags: Mapping[str, Any],
    ) -> None:
        """Log in batches. The tags go last, because they mark everything else as sent."""
        entries = [Param(_key(name), _text(value)) for name, value in params.items()]
        while len(metrics) > _MAX_METRICS or len(entries) > _MAX_PARAMS:
            self._client.log_batch(run_id, metrics[:_MAX_METRICS], entries[:_MAX_PARAMS])
            metrics, entries = metrics[_MAX_METRICS:], entries[_MAX_PARAMS:]
        run_tags = [RunTag(name, _text(value)) for name, value in tags.items()]
        self._client.log_batch(run_id, metrics, entries, run_tags)


def experiment_of(client: MlflowClient, spec: Spec) -> str:
    """Find or create the experiment with the sweep's name or, if that was deleted, its id."""
    for name in (spec.name, str(spec.id)):
        found = client.get_experiment_by_name(name)
        if found is None:
            served = tracking_uri().startswith(("http", "databricks"))
            folder = home() / "artifacts" / hashlib.sha256(name.encode()).hexdigest()[:16]
            # This kind makes the UI open on the runs, not on the view for language-model traces.
            tags = {"mlflow.experimentKind": "custom_model_development"}
            return str(client.create_experiment(name, None if served else folder.as_uri(), tags))
        if found.lifecycle_stage == "active":
            return str(found.experiment_id)
    raise MlflowException(f"the experiment {name!r} has been deleted")


def sweep_runs(client: MlflowClient, experiment_id: str, spec: Spec) -> list[Run]:
    runs: list[Run] = []
    query, token = f"tags.`{_SWEEP}` = '{spec.id}'", None
    while True:
        page = client.search_runs([experiment_id], query, page_token=token)
        runs += page
        if not (token := page.token):
            return runs


def _sent(run: Run) -> _Sent:
    tags = run.data.tags
    state, epoch = tags.get(_STATE, ""), int(tags.get(_EPOCH, 0))
    return _Sent(run.info.run_id, state, run.info.status, epoch, tags.get(_RANK_LABEL, ""))


def _ms(seconds: float) -> int:
    return round(seconds * 1000)


def _key(name: str) -> str:
    """Make a name safe for MLflow, which refuses some characters and names like odd paths.

    A name that has to change gets its own hash as a suffix, so that two names never collide.
    """
    safe = re.sub(r"[^\w.\- ]|^\.", "_", name)[:240]
    if safe and safe == name:
        return name
    return f"{safe}-{hashlib.sha256(ascii(name).encode()).hexdigest()[:6]}"


def _text(value: Any) -> str:
    """Return storable text. PostgreSQL refuses NUL, and every database refuses lone surrogates."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return re.sub("[\0\ud800-\udfff]", "\ufffd", text)[:_MAX_TEXT]


def _escape_markdown(text: str) -> str:
    """Escape text for a run's description, which is Markdown and may hold users' names."""
    return re.sub(r"[\\`*\[\]<>]|(?<![^\W_])_", r"\\\g<0>", text)
