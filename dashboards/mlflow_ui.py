"""Serves the MLflow UI on loopback, and writes the links, views and Markdown that it shows."""

import json
import os
import re
import socket
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import quote

SWEEP, STATE, ORDER = "semisweep.id", "semisweep.state", "semisweep.order"
"""A sweep's table is filtered by, shows and is sorted by these tags of its runs."""
_HOST = "127.0.0.1"
_MAX_VIEW_LENGTH = 5000
_MARKUP = re.compile(r"[\\`*\[\]<>&@#|~\n]|:(?=\S)|(?<=www)\.|(?<![^\W_])_|_(?![^\W_])", re.I)
"""MLflow would make markup, a link or an emoji of these."""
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


def view_tag(run: str) -> str:
    """Name the experiment tag that holds the `saved_view` of the sweep with this parent run."""
    return f"mlflow.sharedViewState.{run}"


def saved_view(sweep: str, created_ms: int, scores: Sequence[str], params: Sequence[str]) -> str:
    """Lay out a sweep's table, as an entry of the UI's Views menu. A sweep's id has no quotes.

    A filtered table is flat, so no trial is hidden under its parent. The last parameters
    are left out if the view would be too long for a tag.
    """
    widths = {f"tags.`{STATE}`": 125} | {f"metrics.`{name}`": 30 + 7 * len(name) for name in scores}
    columns = [*widths, *(f"params.`{name}`" for name in params)]
    run_name = "attributes.`Run Name`"
    state = {
        "searchFilter": f"tags.`{SWEEP}` = '{sweep}'",
        "orderByKey": f"tags.`{ORDER}`",
        "orderByAsc": True,
        "selectedColumns": columns,
        "columnOrder": [run_name, *columns],
        "columnWidths": widths | {run_name: max(220, 40 + 7 * len(sweep))},
    }
    view = json.dumps({"name": sweep, "createdAt": created_ms, "state": json.dumps(state)})
    if len(view) > _MAX_VIEW_LENGTH and params:
        return saved_view(sweep, created_ms, scores, params[: len(params) * 3 // 4])
    return view


def run_page(experiment: str, run: str) -> str:
    """Return a run's address within the UI, which holds wherever the UI is served."""
    return f"#/experiments/{quote(experiment)}/runs/{quote(run)}"


def run_link(text: str, page: str, artifact: str = "") -> str:
    """Return a Markdown link to a `run_page`, or to one of that run's artifacts."""
    return f"[{markdown_text(text)}]({page}{f'/artifacts/{quote(artifact)}' * bool(artifact)})"


def markdown_text(text: str) -> str:
    """Escape text for a description. MLflow's Markdown ignores a backslash before some markup."""
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", text)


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
