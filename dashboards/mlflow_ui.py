"""Serves the MLflow UI on loopback."""

import os
import socket
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn
from urllib.parse import quote

_HOST = "127.0.0.1"
_BROWSING_ONLY = {
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_MODEL_CATALOG_URI": "",  # a price list of language models, fetched from GitHub
    "PYTHONWARNINGS": "ignore",
}


def runs_page(server: str, experiment: str | None) -> str:
    """In the model-training view, where MLflow would open on language-model traces."""
    page = f"experiments/{quote(experiment)}/runs" if experiment else "experiments"
    return f"{server.rstrip('/')}/#/{page}?workflowType=machine_learning"


def serve(
    store: str, artifacts: Path, port: int, experiment: str | None, variables: Mapping[str, str]
) -> NoReturn:
    """Become the server. Raises OSError if the port is taken."""
    socket.create_server((_HOST, port)).close()
    url = runs_page(f"http://{_HOST}:{port}", experiment)
    print(f"In a few seconds the MLflow UI is at {url} (Ctrl-C ends it)", flush=True)
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--host", _HOST, "--port", str(port)]
    command += ["--workers", "1", "--artifacts-destination", str(artifacts)]
    command += ["--uvicorn-opts", "--log-level warning"]
    # The store's address may hold a password, so it stays off the command line.
    environment = {**_BROWSING_ONLY, **os.environ, **variables, "MLFLOW_BACKEND_STORE_URI": store}
    os.execve(sys.executable, command, environment)
