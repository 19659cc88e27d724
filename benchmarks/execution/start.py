"""From the command to the first training step: ``python -m benchmarks.execution.start``.

The peer only starts Ray, without its dashboard, and imports PyTorch.
"""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.execution.stand_ins import VARIABLE, witnessed
from benchmarks.measure import timed

ROUNDS = 5
SPEC = {
    "method": "benchmarks.execution.stand_ins:Witnessed",
    "data": {"source": "digits", "labeled": 50},
    "params": {"epochs": 1, "n1": 0, "n2": 1, "n3": 0},
    "search": {"trials": 16, "confirm": False, "baselines": []},
}
PEER = """
import pathlib, time, ray
ray.init(address="local", include_dashboard=False)
import torch
pathlib.Path("ready").write_text(str(time.time()))
"""


def ours(folder):
    """An epoch of this spec is one step."""
    (folder / "spec.json").write_text(json.dumps(SPEC))
    variables = {VARIABLE: str(folder / "epochs"), "SEMISWEEP_HOME": str(folder)}
    timed([sys.executable, "-m", "sweeps", "run", "spec.json"], folder, variables)
    return min(epoch["span"][1] for epoch in witnessed(folder / "epochs"))


def peer(folder):
    timed([sys.executable, "-c", PEER], folder)
    return float((folder / "ready").read_text())


def main():
    seconds = {ours: [], peer: []}
    for _ in range(ROUNDS):
        for contender, times in seconds.items():
            with tempfile.TemporaryDirectory() as scratch:
                started = time.time()
                times.append(contender(Path(scratch)) - started)
    own, other = map(statistics.median, seconds.values())
    print(f"First step after {own:.2f} s; Ray and PyTorch alone {other:.2f} s: {own / other:.2f}x")


if __name__ == "__main__":
    main()
