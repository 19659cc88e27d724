"""The driver's helper process that writes MLflow, so that tracking can never hold up training.

The helper reads the journal. When the driver closes its pipe, or dies, it sends the rest and ends.
"""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable

from sweeps.folder import Folder
from sweeps.home import tracking_uri, without_credentials

PRIVACY = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "1"}
_DEFAULTS = {
    # MLflow's own retries block for minutes. The helper retries by itself.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}


class Tracker:
    def __init__(self, folder: Folder, warn: Callable[[str], None]) -> None:
        self.run_id: str | None = None
        self._warn, self._warned = warn, False
        self._heard = time.monotonic()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "sweeps.tracking_helper", str(folder.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=_DEFAULTS | dict(os.environ) | PRIVACY,
            start_new_session=True,  # Ctrl-C is for the driver, which still needs the helper
            text=True,
        )
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def finish(self) -> None:
        """Say that the record is final."""
        assert self._process.stdin is not None
        self._process.stdin.close()

    def close(self, patience: float) -> None:
        """Wait for the rest to be sent, unless MLflow gives no answer for ``patience`` seconds."""
        self.finish()
        self._heard = time.monotonic()
        try:
            while self._listener.is_alive() and time.monotonic() - self._heard < patience:
                self._listener.join(0.05)
        finally:
            if self._listener.is_alive():
                self._complain("it is too slow")
            self._process.kill()
            self._process.wait()
            self._listener.join()

    def _listen(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                self._heard = time.monotonic()
                message = json.loads(line)
                self.run_id = message.get("run_id", self.run_id)
                if "error" in message:
                    self._complain(message["error"])
                if "done" in message:
                    return
        self._complain("the process that writes it ended early")

    def _complain(self, problem: str) -> None:
        if not self._warned:
            self._warned = True
            self._warn(
                without_credentials(f"MLflow at {tracking_uri()} is behind: {problem}")[:400]
                + ". Nothing is lost: it is sent later, by `semisweep resume` if need be."
            )
