"""Calls MLflow directly for the commands, to register an export or delete a sweep's runs."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dashboards.mlflow_ui import markdown_text, view_tag
from dashboards.text import assignments
from sweeps.environment import default_store, environment, tracking_uri, without_credentials
from sweeps.spec.schema import Spec
from sweeps.store.record import Trial
from sweeps.tracking.figures import DESCRIPTION, Figures
from sweeps.tracking.tracker import mlflow_environment
from trainables.errors import InputError


@contextmanager
def _client() -> Iterator[Any]:
    with environment(mlflow_environment()):
        from mlflow.exceptions import MlflowException

        from sweeps.tracking.client import connect

        try:
            yield connect()
        except Exception as error:
            code = error.error_code if isinstance(error, MlflowException) else None
            message = without_credentials(f"MLflow at {tracking_uri()} answers: {error}")
            raise (InputError if code == "INVALID_PARAMETER_VALUE" else OSError)(message) from None


@dataclass(frozen=True)
class Registered:
    """Describes an export for the registry."""

    name: str
    """This is a method, a simple model, or ``blend``."""
    trial: Trial | None
    """This run's settings and seed trained it, if it is one network."""
    what: str
    params: Mapping[str, Any]
    scores: Mapping[str, float]


def register_model(spec: Spec, export: Registered, model: Path, name: str) -> str:
    """Register a model and return its version. It gets its own run, which outlives the sweep's."""
    with _client() as client:
        from mlflow.exceptions import MlflowException

        from sweeps.tracking.client import TrackedRun, experiment_of, storable

        try:
            client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        tags, title = {"sweep": spec.id, "role": "registered"}, export.name
        if trial := export.trial:
            tags["trial"], title = str(trial.number), f"{title}-{trial.number}"
            if trial.role != "search":
                tags["parent_trial"] = str(trial.parent)
        run = client.create_run(experiment_of(client, spec), None, tags, f"{title} (registered)")
        run_id, description = run.info.run_id, storable(_description(spec, export))
        figures = Figures(export.scores, {DESCRIPTION: description})
        TrackedRun(client, run).log(figures, 0, export.params)
        client.log_artifacts(run_id, str(model), "model")
        client.set_terminated(run_id)
        source = f"{run.info.artifact_uri}/model"
        version = client.create_model_version(name, source, run_id, tags, description=description)
        return str(version.version)


def _description(spec: Spec, export: Registered) -> str:
    """Describe a version in full, because its page shows no figures of its run."""
    origin = f"This is {export.what}, from the sweep {spec.id}."
    if (trial := export.trial) and trial.role != "search":
        origin += (
            f" The search found its settings in trial {trial.parent}, and trial {trial.number}"
            " trained them again to give these weights."
        )
    lines = (
        origin,
        f"Scores by {spec.search.metric}: {assignments(export.scores) or 'none'}",
        f"Parameters: {assignments(export.params)}",
    )
    return "\n\n".join(map(markdown_text, lines))


def delete_runs(spec: Spec) -> None:
    """Mark a sweep's runs as deleted. MLflow keeps them, with their files, until ``mlflow gc``."""
    if os.environ.get("MLFLOW_TRACKING_URI") or default_store().exists():
        with _client() as client:
            from sweeps.tracking.client import sweep_runs

            for name in (spec.name, str(spec.id)):
                experiment = client.get_experiment_by_name(name)
                for run in sweep_runs(client, experiment.experiment_id, spec) if experiment else ():
                    if (view := view_tag(run.info.run_id)) in experiment.tags:
                        client.delete_experiment_tag(experiment.experiment_id, view)
                    client.delete_run(run.info.run_id)
