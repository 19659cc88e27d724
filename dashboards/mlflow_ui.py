"""Serves the MLflow UI on loopback."""

import json
import os
import socket
import sys
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import quote

_HOST = "127.0.0.1"
_MAX_PARAM_COLUMNS = 12
_BROWSING_ONLY = {
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_MODEL_CATALOG_URI": "",  # MLflow would fetch a list of LLM prices from GitHub.
    "PYTHONWARNINGS": "ignore",
}


def runs_page(server: str, ids: Mapping[str, Any]) -> str:
    """Return the URL of a sweep's `saved_view`, because MLflow opens on LLM traces by default.

    ``ids`` holds the sweep's MLflow ids under their names in ``summary.json``, once it has any.
    """
    experiment, run = ids.get("mlflow_experiment_id"), ids.get("mlflow_run_id")
    page = f"experiments/{quote(experiment)}/runs" if experiment else "experiments"
    view = f"&viewStateShareKey={quote(run)}" if run else ""
    return f"{server.rstrip('/')}/#/{page}?workflowType=machine_learning{view}"


def saved_view(run: str, params: Iterable[str]) -> tuple[str, str]:
    """Return the experiment tag that selects a sweep's columns, as the UI's Share button would."""
    columns = ["attributes.`Duration`", "metrics.`validation`", "metrics.`test`"]
    columns += [f"params.`{name}`" for name in islice(params, _MAX_PARAM_COLUMNS)]
    return f"mlflow.sharedViewState.{run}", json.dumps({"selectedColumns": columns})


def serve(
    store: str, artifacts: Path, port: int, ids: Mapping[str, Any], variables: Mapping[str, str]
) -> NoReturn:
    """Replace this process with the MLflow server. Raise OSError if the port is taken."""
    socket.create_server((_HOST, port)).close()
    url = runs_page(f"http://{_HOST}:{port}", ids)
    print(f"In a few seconds the MLflow UI is at {url} (Ctrl-C ends it)", flush=True)
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--host", _HOST, "--port", str(port)]
    command += ["--workers", "1", "--artifacts-destination", str(artifacts)]
    command += ["--uvicorn-opts", "--log-level warning"]
    # The store's address may hold a password, so it stays off the command line.
    environment = {**_BROWSING_ONLY, **os.environ, **variables, "MLFLOW_BACKEND_STORE_URI": store}
    os.execve(sys.executable, command, environment)
