"""Times ``train`` on quiet and on busy cores: ``python -m benchmarks.execution.busy DATA``.

Busy means one spinning process for each core, so half of the machine is the training's fair part.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import timed

THREADS = {"default": {}, "one thread": {"OMP_NUM_THREADS": "1"}}
THREADS["spinning"] = {"OMP_WAIT_POLICY": "", "GOMP_SPINCOUNT": "300000"}  # as PyTorch comes


def seconds(data, variables, rivals):
    source = {"source": str(data / "fashion_mnist/test.parquet"), "labeled": 250}
    spec = {"method": "bl-just", "data": source, "model": "cnn", "params": {"epochs": 4}}
    busy = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(rivals)]
    try:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "spec.json").write_text(json.dumps(spec))
            command = [sys.executable, "-m", "sweeps", "train", "spec.json", "--out", "out"]
            timed(command, folder, variables | {"SEMISWEEP_HOME": folder})
            return json.loads(Path(folder, "out/scores.json").read_text())["seconds"]
    finally:
        for rival in busy:
            rival.kill()


if __name__ == "__main__":
    for name, variables in THREADS.items():
        quiet, busy = (
            seconds(Path(sys.argv[1]).absolute(), variables, n) for n in (0, os.cpu_count())
        )
        print(f"| {name} | {quiet:.1f} | {busy:.1f} | {busy / quiet:.1f}x |", flush=True)
