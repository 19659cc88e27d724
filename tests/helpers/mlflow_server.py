"""An MLflow server that can be killed and started again at the same address."""

import os
import subprocess
import sys

from sweeps.tracking.tracker import PRIVACY
from tests.helpers.stack import answers, free_ports, kill_family
from tests.helpers.sweeps import wait_until


class MlflowServer:
    def __init__(self, folder):
        self._folder, [self.port] = folder, free_ports(1)
        self.uri = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        self.start()
        self.wait()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        command = [sys.executable, "-m", "mlflow", "server", "--workers=1", f"--port={self.port}"]
        command.append(f"--backend-store-uri=sqlite:///{self._folder}/server.db")
        quiet = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_MODEL_CATALOG_URI": ""}
        with (self._folder / "server.log").open("a") as log:
            self._process = subprocess.Popen(
                command, stdout=log, stderr=log, cwd=self._folder, env=os.environ | PRIVACY | quiet
            )

    def wait(self):
        wait_until(lambda: answers(f"{self.uri}/health"))

    def kill(self):
        kill_family(self._process)
