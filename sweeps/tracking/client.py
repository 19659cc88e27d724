"""Opens MLflow, finds a sweep's runs, and writes to one run within MLflow's limits."""

import hashlib
import json
import math
import os
import re
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import requests
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from dashboards.mlflow_ui import SWEEP
from sweeps.environment import default_store, home, sqlite_uri, tracking_uri
from sweeps.spec.schema import Spec
from sweeps.tracking.figures import Figures

_MAX_METRICS, _MAX_PARAMS, _MAX_TEXT = 800, 100, 5000
_EXPERIMENT = "MLFLOW_EXPERIMENT_NAME"
_REFUSALS = (400, 401, 403, 413)
_MAY_PASS = ("TEMPORARILY_UNAVAILABLE", "BAD_REQUEST", "RESOURCE_ALREADY_EXISTS")
"""MLflow gives the first two for a database's troubles, and the last if another sweep was first."""


class Misconfigured(MlflowException):
    """MLflow can't be used until somebody changes its settings or its store."""


def connect() -> MlflowClient:
    if not os.environ.get("MLFLOW_TRACKING_URI"):
        create_default_store()
    if _is_databricks() and not os.environ.get(_EXPERIMENT, "").startswith("/"):
        raise Misconfigured(
            f"Databricks needs an experiment's absolute path. Set {_EXPERIMENT} to one, such as "
            "/Users/NAME/sweeps"
        )
    try:
        return MlflowClient(tracking_uri())
    except (MlflowException, ImportError) as error:
        if getattr(error, "error_code", None) in _MAY_PASS:
            raise
        raise Misconfigured(str(error)) from error


def is_permanent(error: BaseException) -> bool:
    """Return whether trying again is in vain until somebody mends something."""
    if isinstance(error, Misconfigured | ImportError):
        return True
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return error.response.status_code in _REFUSALS
    return isinstance(error, MlflowException) and (
        error.error_code not in _MAY_PASS and error.get_http_status_code() in _REFUSALS
    )


def _is_databricks() -> bool:
    return tracking_uri().startswith("databricks")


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


def experiment_of(client: MlflowClient, spec: Spec) -> str:
    """Find or create the experiment with the sweep's name or, if that was deleted, its id.

    On Databricks, the user names it.
    """
    for name in (os.environ[_EXPERIMENT],) if _is_databricks() else (spec.name, str(spec.id)):
        found = client.get_experiment_by_name(name)
        if found is None:
            served = tracking_uri().startswith(("http", "databricks"))
            folder = home() / "artifacts" / hashlib.sha256(name.encode()).hexdigest()[:16]
            # This kind makes the UI open on the runs, not on the view for language-model traces.
            tags = {"mlflow.experimentKind": "custom_model_development"}
            return str(client.create_experiment(name, None if served else folder.as_uri(), tags))
        if found.lifecycle_stage == "active":
            return str(found.experiment_id)
    raise Misconfigured(f"the experiment {name!r} has been deleted")


def sweep_runs(client: MlflowClient, experiment_id: str, spec: Spec) -> list[Run]:
    runs: list[Run] = []
    query, token = f"tags.`{SWEEP}` = '{spec.id}'", None
    while True:
        page = client.search_runs([experiment_id], query, page_token=token)
        runs += page
        if not (token := page.token):
            return runs


class TrackedRun:
    """Writes to one run, and remembers what the run holds so that only changes are sent."""

    def __init__(self, client: MlflowClient, run: Run) -> None:
        self._client, self._status = client, run.info.status
        self.id: str = run.info.run_id
        self.tags: dict[str, str] = dict(run.data.tags)
        self.metrics: dict[str, float] = {
            name: value for name, value in run.data.metrics.items() if not math.isnan(value)
        }

    def log(
        self,
        figures: Figures,
        step: int,
        params: Mapping[str, Any] | None = None,
        curves: Sequence[Metric] = (),
    ) -> None:
        """Send what has changed. MLflow shows a metric's highest ``step``, so that must not fall.

        A tag of None is deleted. A metric can't be deleted, so one of None becomes NaN.
        """
        for name, value in figures.tags.items():
            if value is None and name in self.tags:
                self._client.delete_tag(self.id, name)
                del self.tags[name]
        texts = {name: storable(value) for name, value in figures.tags.items() if value is not None}
        tags = {name: text for name, text in texts.items() if self.tags.get(name) != text}
        values = {safe_key(name): value for name, value in figures.metrics.items()}
        metrics = [*curves] + [
            Metric(name, math.nan if value is None else value, milliseconds(time.time()), step)
            for name, value in values.items()
            if self.metrics.get(name) != value
        ]
        entries = [Param(safe_key(name), storable(value)) for name, value in (params or {}).items()]
        while len(metrics) > _MAX_METRICS or len(entries) > _MAX_PARAMS:
            self._client.log_batch(self.id, metrics[:_MAX_METRICS], entries[:_MAX_PARAMS])
            metrics, entries = metrics[_MAX_METRICS:], entries[_MAX_PARAMS:]
        if metrics or entries or tags:  # the tags go last, because they mark the rest as sent
            self._client.log_batch(self.id, metrics, entries, [RunTag(*t) for t in tags.items()])
        self.tags |= tags
        self.metrics = {k: v for k, v in (self.metrics | values).items() if v is not None}

    def set_status(self, status: str, ended: float | None = None) -> None:
        if status == self._status:
            return
        if status == "RUNNING":
            self._client.update_run(self.id, status)
        else:
            self._client.set_terminated(self.id, status, milliseconds(ended or time.time()))
        self._status = status


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def safe_key(name: str) -> str:
    """Make a name safe for MLflow, which refuses some characters and names like odd paths.

    A name that has to change gets its own hash as a suffix, so that two names never collide.
    """
    safe = re.sub(r"[^\w.\- ]|^\.", "_", name)[:240]
    if safe and safe == name:
        return name
    return f"{safe}-{hashlib.sha256(ascii(name).encode()).hexdigest()[:6]}"


def storable(value: Any) -> str:
    """Return storable text. PostgreSQL refuses NUL, and every database refuses lone surrogates."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return re.sub("[\0\ud800-\udfff]", "\ufffd", text)[:_MAX_TEXT]
