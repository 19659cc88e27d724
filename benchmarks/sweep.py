"""Times whole sweeps beside the same work wired by hand: ``python -m benchmarks.sweep``.

Each contender starts cold, in a new folder with no MLflow database, and is checked for having
finished every trial.
"""

import argparse
import json
import sqlite3
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks.measure import timed
from sweeps.prepared import prepare
from sweeps.spec_files import load_spec

WORK = {
    "epochs": 10,
    "labeled_batch": 25,
    "unlabeled_batch": 75,
    "noise": 0.4,
    "label_smoothing": 0,
}
FIXED = {
    "bl-just": {"n1": 20, "n2": 20, "n3": 20, "schedule": "constant", "weight_decay": 0.01}
    | {"unsupervised_loss": "infonce", "balance": 0},
    "meta-semi": {"steps_per_epoch": 40, "teacher_temperature": 1},
}
"""With `WORK`, what the loops of benchmarks/plain.py do."""
PEERS = {
    "stock": "stock wiring, as documented",
    "reuse": "stock, actors reused, no default loggers",
    "bare": "bare processes, no Ray or tracking",
}


def lay_out(folder, method, trials):
    """The spec, with its default ranges written out, and the splits for the peers."""
    spec = {
        "method": method,
        "data": {"source": "digits", "labeled": 50},
        "model": {"name": "mlp", "hidden": [128, 128]},
        "params": WORK | FIXED[method],
        "search": {"trials": trials, "early_stopping": "none", "confirm": False, "baselines": []},
    }
    prepared = prepare(load_spec(spec))
    (folder / "spec.json").write_text(json.dumps(spec | {"params": prepared.spec.params}))
    data = prepared.dataset
    np.savez(
        folder / "data.npz",
        x=data.inputs[data.labeled.rows],
        y=data.labeled.labels,
        unlabeled=data.inputs[data.unlabeled],
        validation_x=data.inputs[data.validation.rows],
        validation_y=data.validation.labels,
    )


def contend(name, method, trials):
    with tempfile.TemporaryDirectory() as scratch:
        folder = out = Path(scratch)
        lay_out(folder, method, trials)
        command = [sys.executable, "-m", "benchmarks.peers", name, scratch]
        if name == "semisweep":
            out = folder / "sweep"
            command = [sys.executable, "-m", "sweeps", "run", "spec.json", "--out", str(out)]
        seconds, memory = timed(
            command, folder, {"SEMISWEEP_HOME": scratch, "MLFLOW_TRACKING_URI": ""}
        )
        summary = json.loads((out / "summary.json").read_text())
        assert sum(summary["trials"].values()) == trials, summary
        if name != "bare":
            query = "select count(*) from metrics where key = 'validation' and step = 10"
            [(curves,)] = sqlite3.connect(folder / "mlflow.db").execute(query)
            assert curves == summary["trials"]["complete"], f"MLflow has {curves} whole curves"
        return seconds, memory, summary


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=64)
    parser.add_argument("--methods", nargs="+", choices=FIXED, default=list(FIXED))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    options = parser.parse_args()
    print("| Method | Contender | Seconds | Against semisweep | Peak GB | Complete | Best score |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for method in options.methods:
        ours = None
        for name in ("semisweep", *options.peers):
            seconds, memory, summary = contend(name, method, options.trials)
            ours = ours or seconds
            print(
                f"| {method} | {PEERS.get(name, name)} | {seconds:.1f} | {seconds / ours:.2f}x "
                f"| {memory:.1f} | {summary['trials']['complete']} "
                f"| {summary['best']['validation']:.1%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
