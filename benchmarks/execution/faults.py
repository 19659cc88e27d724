"""Submitted sweeps under random faults: ``unshare --mount python -m benchmarks.execution.faults``.

It needs root, to mount a small disk that it can fill. The cluster has a head, two other nodes,
a storage on that disk, and an MLflow server. A sweep that stops is resumed, as a user would.
"""

import argparse
import os
import random
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

import sweeps
from benchmarks.execution import stand_ins
from benchmarks.execution.mlflow_server import MlflowServer
from benchmarks.measure import ROOT
from sweeps.store.record import Record
from tests.helpers.stack import RayCluster
from tests.helpers.sweeps import mlflow_runs

TRIALS = 128
SPEC = {
    "method": "benchmarks.execution.stand_ins:Witnessed",
    "data": {"source": "digits", "labeled": 50},
    "model": {"hidden": [32]},
    "search": {"trials": TRIALS},
    "python_path": [str(ROOT)],
}
KINDS = ("driver killed", "worker killed", "node removed", "MLflow down", "disk full")


class Mischief:
    def __init__(self, cluster, server, disk, rng):
        self._cluster, self._server, self._disk, self._rng = cluster, server, disk, rng

    def strike(self, kind):
        """Inject one fault, and return whether there was anything to strike."""
        if kind.endswith("killed"):
            word = "Trainable" if kind == "worker killed" else "python -m sweeps.cluster.job"
            with suppress(IndexError, psutil.NoSuchProcess):
                self._rng.choice(self._cluster.processes(word)).kill()
                return True
            return False
        if kind == "node removed":
            name = self._rng.choice("ab")
            self._cluster.remove_node(name)
            self._cluster.add_node(name, num_cpus=1)
        elif kind == "MLflow down":
            self._server.kill()
            time.sleep(self._rng.uniform(0, 3))
            self._server.start()
        else:
            with (self._disk / "ballast").open("wb", buffering=0) as ballast:
                deadline = time.monotonic() + self._rng.uniform(1, 4)
                while time.monotonic() < deadline:  # it takes whatever the sweep frees, too
                    try:
                        ballast.write(bytes(1 << 20))
                    except OSError:
                        time.sleep(0.01)
            (self._disk / "ballast").unlink()
        return True


def ended(folder):
    return {n: t for n, t in Record(folder / "journal.log").trials.items() if t.state != "running"}


def keep_going(sweep):
    """Return the sweep's status, after resuming it if it has stopped."""
    status = sweeps.status(sweep)["status"]
    if status in ("stopped", "failed"):
        sweeps.resume(sweep)
    return status


def survive(cluster, server, mischief, waiting, rng, witness):
    """Strike one sweep until it ends or no fault is left, and return the faults that it met."""
    witness.unlink(missing_ok=True)
    sweep = sweeps.submit(SPEC, address=cluster.address)
    folder, met, seen = cluster.folder / "head/sweeps" / sweep, Counter(), {}
    while keep_going(sweep) != "finished":
        time.sleep(rng.uniform(0, 8) if waiting else 1)
        seen = ended(folder) | seen
        if waiting and sweeps.status(sweep)["status"] == "running" and mischief.strike(waiting[-1]):
            met[waiting.pop()] += 1
            time.sleep(1)
    server.wait()
    sweeps.resume(sweep)  # sends what MLflow missed, if it was down at the end
    list(sweeps.logs(sweep, follow=True))

    final, trials = ended(folder), Record(folder / "journal.log").trials
    counts = Counter((trial.method, trial.role) for trial in final.values())
    assert sorted(counts.values()) == [9, 9, TRIALS, TRIALS] and final == trials, counts
    assert all(t.state != "failed" for t in final.values()), (folder / "log.txt").read_text()
    assert all(final[number] == trial for number, trial in seen.items()), "a trial was lost"
    for entry in stand_ins.witnessed(witness):
        again = [n for n in entry["trials"] if n in seen and entry["span"][0] > seen[n].ended]
        assert not again, f"trials {again} were run again"
    _, parent, runs = mlflow_runs(folder, server.uri)
    closed = {"complete": "FINISHED", "pruned": "KILLED"}
    assert {n: run.info.status for n, run in runs.items()} == {
        n: closed[t.state] for n, t in final.items()
    }
    assert parent.info.status == sweeps.status(sweep)["status"].upper() == "FINISHED"
    print(f"{len(final)} trials whole after {dict(met)}", flush=True)
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = random.Random(options.seed)
    waiting = [KINDS[n % len(KINDS)] for n in range(options.faults)]
    rng.shuffle(waiting)
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (disk := root / "disk").mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=300m", "tmpfs", disk], check=True)
        stack.callback(subprocess.run, ["umount", "--lazy", disk], check=True)
        server = stack.enter_context(MlflowServer(root))
        variables = {"MLFLOW_TRACKING_URI": server.uri, "SEMISWEEP_STORAGE": str(disk / "storage")}
        variables[stand_ins.VARIABLE] = str(root / "witness")
        cluster = stack.enter_context(RayCluster(disk / "ray", variables))
        for name in "ab":
            cluster.add_node(name, num_cpus=1)
        os.environ.update(RAY_AUTH_TOKEN=cluster.token, SEMISWEEP_HOME=str(root / "laptop"))
        mischief, met = Mischief(cluster, server, disk, rng), []
        while waiting:
            met.append(survive(cluster, server, mischief, waiting, rng, root / "witness"))
    print(f"{len(met)} sweeps survived {sum(each.total() for each in met)} faults.")


if __name__ == "__main__":
    main()
