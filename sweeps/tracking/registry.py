"""Calls MLflow directly for the commands, to register an export or delete a sweep's runs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sweeps.environment import default_store, environment, tracking_uri, without_credentials
from sweeps.spec.schema import Spec
from sweeps.tracking.tracker import mlflow_environment
from trainables.errors import InputError


@contextmanager
def _client() -> Iterator[Any]:
    with environment(mlflow_environment()):
        from mlflow.exceptions import MlflowException

        from sweeps.tracking.runs import connect

        try:
            yield connect()
        except Exception as error:
            code = error.error_code if isinstance(error, MlflowException) else None
            message = without_credentials(f"MLflow at {tracking_uri()} answers: {error}")
            raise (InputError if code == "INVALID_PARAMETER_VALUE" else OSError)(message) from None


def register_model(spec: Spec, what: str, trial: int | None, model: Path, name: str) -> str:
    """Register a model and return its version. It gets its own run, which outlives the sweep's."""
    with _client() as client:
        from mlflow.exceptions import MlflowException

        from sweeps.tracking.runs import experiment_of

        try:
            client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        tags, title = {"sweep": spec.id, "role": "registered"}, f"{what} (registered)"
        if trial is not None:
            tags["trial"], title = str(trial), f"{what}-{trial} (registered)"
        run = client.create_run(experiment_of(client, spec), None, tags, title).info
        client.log_artifacts(run.run_id, str(model), "model")
        client.set_terminated(run.run_id)
        source = f"{run.artifact_uri}/model"
        return str(client.create_model_version(name, source, run.run_id, tags).version)


def delete_runs(spec: Spec) -> None:
    """Mark a sweep's runs as deleted. MLflow keeps them, with their files, until ``mlflow gc``."""
    if os.environ.get("MLFLOW_TRACKING_URI") or default_store().exists():
        with _client() as client:
            from sweeps.tracking.runs import sweep_runs

            for name in (spec.name, str(spec.id)):
                experiment = client.get_experiment_by_name(name)
                for run in sweep_runs(client, experiment.experiment_id, spec) if experiment else ():
                    client.delete_run(run.info.run_id)
