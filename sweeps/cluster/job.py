"""What a Ray job runs: ``python -m sweeps.cluster.job CLIENT-VERSION``, beside ``request.json``.

The version is an argument, so that any release can tell a client of any other that they differ.
"""

import json
import os
import shutil
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

from dashboards.live import PlainView
from sweeps import folder as folders
from sweeps.exits import exit_with_outcome
from sweeps.folder import Folder
from sweeps.home import cache_folder
from sweeps.states import local_state
from trainables.errors import InputError

_ANSWER_SECONDS = 3600
"""An errand's answer that is older than this has been fetched, or never will be."""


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
    carried = Path("carried.zip").read_bytes() if Path("carried.zip").exists() else None
    os.chdir(outbox)  # another node on this machine would unpack the working folder anew
    if request["action"] in ("run", "resume"):
        _sweep(request, carried, outbox / f"{request['id']}.json")
        return
    for old in outbox.glob("*.zip"):
        if old.stat().st_mtime < time.time() - _ANSWER_SECONDS:
            old.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as answer:
        _errand(request, Path(answer))
        shutil.make_archive(str(outbox / request["answer"]), "zip", answer)


def _sweep(request: dict[str, Any], carried: bytes | None, link: Path) -> None:
    from sweeps.runner import begin, resume_here
    from sweeps.spec_files import load_spec
    from sweeps.stored import locate
    from trainables.data.carried import unpacked

    is_new = request["action"] == "run"
    folder = (
        Folder(folders.index() / request["id"])
        if is_new
        else locate(request["id"], request["storage"])
    )
    link.unlink(missing_ok=True)
    link.symlink_to(folder.summary)
    if not is_new:
        resume_here(folder, request["changes"], quiet=False)
        return
    with unpacked(carried, cache_folder()):
        begin(load_spec(request["spec"]), folder, False, request.get("starts"), carried)


def _errand(request: dict[str, Any], answer: Path) -> None:
    from sweeps.stored import locate

    action = request["action"]
    try:
        folder = locate(request["id"], request["storage"])
    except folders.NoSuchSweep:
        if request.get("was_submitted"):  # and never began, so there is nothing to delete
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
        from sweeps.exporting import export_here

        export_here(folder, answer, request["trial"], request["register"], PlainView())
    else:
        from sweeps.deleting import delete_here

        delete_here(folder, PlainView())


if __name__ == "__main__":
    exit_with_outcome(lambda: main(sys.argv[1]))
