"""A sweep's present state, as ``list`` and ``status`` give it. Quick: it imports nothing heavy."""

import json
from typing import Any

from sweeps.store.folder import Folder

SweepState = dict[str, Any]
"""``summary.json`` with a true ``status``, and the sweep's ``address``, ``job`` and ``created``."""


def bare_state(sweep_id: str, status: str, address: str | None, created: float) -> SweepState:
    known = {"id": sweep_id, "status": status, "address": address, "created": created}
    unknown = dict.fromkeys(("job", "error", "method", "best", "verdict", "storage"))
    return known | unknown | {"trials": {}, "baselines": {}, "seconds": 0}


def local_state(sweep_id: str, folder: Folder, ask_storage: bool = False) -> SweepState:
    state = bare_state(sweep_id, "running", None, folder.spec.stat().st_mtime)
    is_running = folder.is_running()  # first, for a driver writes its last word before it ends
    try:
        state |= json.loads(folder.summary.read_bytes())
    except FileNotFoundError:
        pass
    except ValueError:
        state |= {
            "status": "unknown",
            "error": f"{folder.summary} is damaged. `resume` rewrites it.",
        }
    if ask_storage and state["storage"] and state["status"] == "running" and not is_running:
        from sweeps.store.remote_storage import runs_elsewhere

        is_running = runs_elsewhere(folder)
    if is_running:
        state |= {"status": "running", "error": None, "verdict": None}
    elif state["status"] == "running":
        elsewhere = ", or it is running on another machine" * bool(
            state["storage"] and not ask_storage
        )
        state |= {"status": "stopped", "error": f"Its driver was killed{elsewhere}."}
    return state | {"folder": str(folder.path)}
