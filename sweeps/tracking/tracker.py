"""Manages the helper process that writes to MLflow, so that tracking never holds up training.

The helper reads the journal. When the driver closes its pipe or dies, it sends the rest and exits.
"""

import json
import os
import subprocess
import sys
import threading
import time

from dashboards.live import View
from dashboards.mlflow_ui import runs_page
from sweeps.environment import in_ray_job, mlflow_server, tracking_uri, without_credentials
from sweeps.store.folder import Folder

PRIVACY = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "1"}
TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"
_BYTES_IN_A_WAIT, _LARGE_FILE = 3e6, 50e6
_DEFAULTS = {
    # MLflow's own retries block for minutes. The helper retries by itself.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    TIMEOUT: "20",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def mlflow_environment() -> dict[str, str]:
    return {name: os.environ.get(name, value) for name, value in _DEFAULTS.items()} | PRIVACY


def stretched(seconds: float, size: int) -> float:
    """Lengthen a wait for an answer by the time that a file may take on a slow line."""
    return seconds * (1 + size / _BYTES_IN_A_WAIT)


class Tracker:
    def __init__(self, folder: Folder, view: View) -> None:
        self.found: dict[str, str] = {}
        """This holds the ids of the sweep's run and experiment, once MLflow has assigned them."""
        self._view, self._warned = view, set[bool]()
        self._last_reply, self._uploading = time.monotonic(), 0
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "sweeps.tracking.helper", str(folder.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=dict(os.environ) | mlflow_environment(),
            start_new_session=True,  # Ctrl-C is for the driver, which still needs the helper
            text=True,
        )
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def browse(self) -> str:
        """Return where to see the sweep's runs, or an empty string if there is nowhere."""
        if self.found and (server := mlflow_server()):
            return runs_page(server, self.found)
        if self.found and not in_ray_job() and not tracking_uri().startswith("databricks"):
            return f"semisweep ui, then {runs_page('http://127.0.0.1:5000', self.found)}"
        return ""

    def finish(self) -> None:
        """Tell the helper that the record is final."""
        assert self._process.stdin is not None
        self._process.stdin.close()

    def close(self, patience: float) -> None:
        """Wait for the rest to be sent, unless MLflow gives no answer for ``patience`` seconds."""
        self.finish()
        self._last_reply = time.monotonic()
        try:
            while self._listener.is_alive():
                if time.monotonic() - self._last_reply > stretched(patience, self._uploading):
                    break
                self._listener.join(0.05)
        finally:
            if self._listener.is_alive():
                self._warn_once("it is too slow")
            self._process.kill()
            self._process.wait()
            self._listener.join()

    def _listen(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                self._last_reply = time.monotonic()
                message = json.loads(line)
                self._uploading = message.get("uploading", 0)
                if self._uploading > _LARGE_FILE:
                    self._view.say(
                        f"Sending {self._uploading / 1e6:,.0f} MB of the export to MLflow"
                    )
                if "found" in message and message["found"] != self.found:
                    self.found = message["found"]
                    if self.browse() and self._process.stdin and not self._process.stdin.closed:
                        self._view.say(f"Watch it live: {self.browse()}")
                if "error" in message:
                    self._warn_once(message["error"], message["permanent"])
                if "done" in message:
                    return
        self._warn_once("the process that writes it ended early")

    def _warn_once(self, problem: str, is_permanent: bool = False) -> None:
        if is_permanent in self._warned:
            return
        self._warned.add(is_permanent)
        problem = without_credentials(problem)[:600].strip().rstrip(".")
        self._view.warn(
            f"MLflow at {without_credentials(tracking_uri())} "
            + (
                f"can't be used: {problem}. The sweep's folder holds everything. Mend that, and "
                "`semisweep resume` sends it."
                if is_permanent
                else f"is behind: {problem}. Nothing is lost: it is sent later, by `semisweep "
                "resume` if need be."
            )
        )
