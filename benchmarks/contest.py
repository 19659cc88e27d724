"""Runs one spec through semisweep or a peer, from a cold start with no MLflow database."""

import json
import sqlite3
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.measure import timed
from benchmarks.peers.plain_data import arrays_of
from sweeps.environment import environment
from sweeps.spec.loading import load_spec
from sweeps.spec.preparing import prepare
from sweeps.store.folder import Folder
from sweeps.store.record import Record

SEARCH_ALONE = {"confirm": False, "baselines": []}
"""The peers confirm nothing and tune no baseline."""
GRACE = {"bl-just": 2, "meta-semi": 1}
"""The peer's ASHA first prunes after so many ninths of the epochs. Later would slow it down."""


@dataclass(frozen=True)
class Outcome:
    seconds: float
    gigabytes: float
    ends: list[tuple[float, float]]
    """This holds the end time, from the start, and the score of each trial that trained in full."""
    steps: int | None

    @property
    def best(self):
        return min(score for _, score in self.ends)

    def time_to(self, score):
        return min((at for at, own in self.ends if own <= score + 1e-6), default=None)


def lay_out(folder, spec):
    """Write out the space and the splits for the peers. All find the data already decoded."""
    (folder / "spec.json").write_text(json.dumps(spec))
    with environment({"SEMISWEEP_HOME": str(folder)}):
        prepared = prepare(load_spec(spec))
    filled, space = prepared.spec, prepared.spaces[spec["method"]]
    typical, halves = space.parse(space.nearest({})), filled.search.early_stopping == "asha"
    plan = {
        "method": filled.method,
        "model": filled.model["name"],
        "seed": filled.seed,
        "space": filled.params,
        "trials": filled.search.trials,
        "last_epoch": space.method.last_epoch(typical),
        "first_rung": max(typical.epochs * GRACE[filled.method] // 9, 2) if halves else None,
    }
    (folder / "peer.json").write_text(json.dumps(plan))
    np.savez(folder / "data.npz", **arrays_of(prepared.dataset))
    return plan


def contend(name, spec):
    """``name`` is semisweep or a peer's wiring. Checks that MLflow has every whole curve."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        plan = lay_out(folder, spec)
        command = ["benchmarks.peers.stock", name, scratch]
        if name == "semisweep":
            command = ["sweeps", "run", "spec.json", "--out", "sweep"]
        variables, started = {"SEMISWEEP_HOME": scratch, "MLFLOW_TRACKING_URI": ""}, time.time()
        seconds, memory = timed([sys.executable, "-m", *command], folder, variables)
        if name == "semisweep":
            trials = Record(Folder(folder / "sweep").journal).trials.values()
            assert len(trials) == plan["trials"] and all(t.state != "failed" for t in trials)
            ends = [(t.ended, t.value) for t in trials if t.state == "complete"]
            steps = sum(trial.steps for trial in trials)
        else:
            ends, steps = json.loads((folder / "ends.json").read_text()), None
        if name != "bare":
            query = "select count(*) from metrics where key = 'validation' and step = ?"
            query += " and run_uuid not in (select run_uuid from tags where value = 'sweep')"
            [(curves,)] = sqlite3.connect(folder / "mlflow.db").execute(query, [plan["last_epoch"]])
            assert curves == len(ends), f"MLflow has {curves} whole curves of {len(ends)}"
        return Outcome(seconds, memory, [(at - started, score) for at, score in ends], steps)
