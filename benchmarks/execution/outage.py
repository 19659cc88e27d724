"""Times training while MLflow is down for 60 s: ``python -m benchmarks.execution.outage``."""

import json
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.execution import stand_ins
from benchmarks.measure import ROOT
from tests.helpers.mlflow_server import MlflowServer
from tests.helpers.sweeps import COMMAND, mlflow_runs, table_of, wait_until

SPEC = {
    "method": "benchmarks.execution.stand_ins:Witnessed",
    "data": {"source": "digits", "labeled": 50},
    "params": {"n1": 10, "n2": 20, "n3": 20},
    "search": {"trials": 10_000, "early_stopping": "none", "baselines": []},
    "resources": {"pack": 8},
    "python_path": [str(ROOT)],
}


def rate(witness, seconds):
    """Count trial-epochs a second, over the coming ``seconds``."""
    start = time.time()
    time.sleep(seconds)
    entries = stand_ins.witnessed(witness)
    return sum(len(entry["trials"]) for entry in entries if entry["span"][1] > start) / seconds


def main():
    with tempfile.TemporaryDirectory() as scratch, MlflowServer(root := Path(scratch)) as server:
        (root / "spec.json").write_text(json.dumps(SPEC))
        out, witness = root / "out", root / "witness"
        variables = {"SEMISWEEP_HOME": scratch, "MLFLOW_TRACKING_URI": server.uri}
        with subprocess.Popen(
            [*COMMAND, "run", root / "spec.json", "--out", out],
            env=os.environ | variables | {stand_ins.VARIABLE: str(witness)},
            stdout=subprocess.DEVNULL,
        ) as driver:
            try:
                wait_until(lambda: len(stand_ins.witnessed(witness)) > 40)
                usual = rate(witness, 40)
                server.kill()
                down = rate(witness, 60)
                server.start()
                server.wait()
            finally:
                driver.send_signal(signal.SIGINT)
        trials, runs = table_of(out), mlflow_runs(out, server.uri)[2]
        assert len(trials) == len(runs), (len(trials), len(runs))
    print(f"Trial-epochs a second: {usual:.1f} with MLflow up, {down:.1f} with it down.")
    print(f"That is {down / usual:.0%} of the usual rate.")
    print(f"All {len(trials)} trials reached it afterwards.")


if __name__ == "__main__":
    main()
