"""Runs in a Ray job, as ``python -m sweeps.cluster.job CLIENT-VERSION`` beside ``request.json``.

The version is an argument, so that any release can report a mismatch to a client of any other.
"""

import json
import os
import shutil
import sys
import tempfile
import time
from base64 import b64decode
from importlib.metadata import version
from pathlib import Path
from typing import Any

from dashboards.live import View
from sweeps.cluster.events import EventView
from sweeps.environment import cache_folder
from sweeps.exits import EXPECTED_ERRORS, exit_with_outcome
from sweeps.store import folder as folders
from sweeps.store.folder import Folder
from sweeps.store.state import local_state
from trainables.errors import InputError

_ANSWER_SECONDS = 3600
"""A command's answer that is older than this has been fetched, or never will be."""


def main(client: str) -> None:
    if client != (own := version("semisweep")):
        raise InputError(
            f"The cluster has semisweep {own}, and this machine has {client}. Install the same "
            "release on both."
        )
    request = json.loads(Path("request.json").read_bytes())
    if "tracking_uri" in request:
        os.environ.setdefault("MLFLOW_TRACKING_URI", request["tracking_uri"])
    # The working folder is <session>/runtime_resources/working_dir_files/<package>.
    outbox = Path.cwd().parents[2] / "logs" / "semisweep"
    outbox.mkdir(exist_ok=True)
    bundle = Path("carried.zip").read_bytes() if Path("carried.zip").exists() else None
    os.chdir(outbox)  # another node on this machine would unpack the working folder anew
    view = EventView(outbox / f"{request['job']}.events")
    view.reached("received")
    try:
        if request["action"] in ("run", "resume"):
            _run_sweep(request, bundle, outbox / f"{request['id']}.json", view)
            return
        for old in outbox.glob("*.zip"):
            if old.stat().st_mtime < time.time() - _ANSWER_SECONDS:
                old.unlink(missing_ok=True)
        with tempfile.TemporaryDirectory() as answer:
            _run_command(request, Path(answer), view)
            shutil.make_archive(str(outbox / request["job"]), "zip", answer)
    except EXPECTED_ERRORS as error:
        view.emit("error", str(error))
        raise


def _run_sweep(request: dict[str, Any], bundle: bytes | None, link: Path, view: View) -> None:
    from sweeps.execution.runner import resume_sweep, start_sweep
    from sweeps.results.predictions import Predictions
    from sweeps.spec.loading import load_spec
    from sweeps.store.remote_storage import locate
    from trainables.data.bundles import unzipped

    is_new = request["action"] == "run"
    if is_new:
        folder = Folder(folders.index() / request["id"])
    else:
        folder = locate(request["id"], request["storage"])
    link.unlink(missing_ok=True)
    link.symlink_to(folder.summary)
    if not is_new:
        resume_sweep(folder, request["changes"], view)
        return
    earlier = Predictions.read(b64decode(request["earlier"])) if "earlier" in request else None
    with unzipped(bundle, cache_folder()):
        spec = load_spec(request["spec"])
        start_sweep(spec, folder, view, request.get("starts"), bundle, earlier)


def _run_command(request: dict[str, Any], answer: Path, view: View) -> None:
    from sweeps.store.remote_storage import locate

    action = request["action"]
    try:
        folder = locate(request["id"], request["storage"])
    except folders.NoSuchSweep:
        if request.get("was_submitted"):  # it never began, so there is nothing to delete
            return
        raise
    if action == "status":
        state = local_state(request["id"], folder, ask_storage=True)
        (answer / "state.json").write_text(json.dumps(state))
    elif action == "fetch":
        for name in request["files"]:
            if (folder.path / name).exists():
                shutil.copy(folder.path / name, answer)
    elif action == "export":
        from sweeps.exports.chosen import export_chosen

        export_chosen(
            folder, answer, request["trial"], request["method"], request["register"], view
        )
    elif action == "suggest":
        from sweeps.exports.suggestions import suggestions
        from trainables.data.spreadsheets import write_tables

        write_tables([suggestions(folder, request["count"], view)], answer / "suggestions.parquet")
        shutil.copy(folder.spec, answer)
    else:
        from sweeps.execution.deletion import delete_sweep

        delete_sweep(folder, view)


if __name__ == "__main__":
    exit_with_outcome(lambda: main(sys.argv[1]))
