"""Reads a sweep's state for ``list`` and ``status``. It imports nothing heavy, to stay quick."""

import json
from typing import Any

from sweeps.store.folder import Folder

SweepState = dict[str, Any]
"""This is ``summary.json`` with an up-to-date ``status``, ``address``, ``job`` and ``created``."""


def bare_state(sweep_id: str, status: str, address: str | None, created: float) -> SweepState:
    known = {"id": sweep_id, "status": status, "address": address, "created": created}
    unknown = dict.fromkeys(
        ("job", "error", "method", "metric", "best", "export", "verdict", "storage")
    )
    return known | unknown | {"trials": {}, "baselines": {}, "simple_models": {}, "seconds": 0}


def local_state(sweep_id: str, folder: Folder, ask_storage: bool = False) -> SweepState:
    state = bare_state(sweep_id, "running", None, folder.spec.stat().st_mtime)
    is_running = folder.is_running()  # first, because a driver writes its summary before it exits
    try:
        state |= json.loads(folder.summary.read_bytes())
    except FileNotFoundError:
        pass
    except ValueError:
        error = f"{folder.summary} is damaged. `resume` rewrites it."
        state |= {"status": "unknown", "error": error}
    if ask_storage and state["storage"] and state["status"] == "running" and not is_running:
        from sweeps.store.remote_storage import runs_elsewhere

        is_running = runs_elsewhere(folder)
    if is_running:
        state |= {"status": "running", "error": None, "verdict": None}
    elif state["status"] == "running":
        is_unsure = state["storage"] and not ask_storage
        elsewhere = ", or it is running on another machine" if is_unsure else ""
        state |= {"status": "stopped", "error": f"Its driver was killed{elsewhere}."}
    return state | {"folder": str(folder.path)}
