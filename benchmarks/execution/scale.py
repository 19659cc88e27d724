"""How much one driver can do, with sleeping trials: ``python -m benchmarks.execution.scale``.

Ray, the sampler, halving, checkpoints, the journal and MLflow are all the real ones.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import sweeps
from benchmarks.execution import stand_ins
from benchmarks.measure import ROOT
from tests.helpers.stack import RayCluster
from tests.helpers.sweeps import mlflow_runs

SPEC = {
    "method": "benchmarks.execution.stand_ins:Sleeping",
    "data": {"source": "digits", "labeled": 50},
    "model": {"hidden": [8]},
    "search": {"confirm": False, "baselines": []},
    "python_path": [str(ROOT)],
}
FEW = 16


def sweep(folder, overrides, variables):
    """Return the wall time and the driver's own CPU time, in seconds."""
    os.environ.update(variables, SEMISWEEP_HOME=str(folder), MLFLOW_TRACKING_URI="")
    started = time.perf_counter()
    summary = sweeps.run(SPEC, out=folder / "out", overrides=overrides, quiet=True)
    spent = time.perf_counter() - started, time.process_time()
    assert sum(summary.trials.values()) == overrides["search.trials"], summary.trials
    assert len(mlflow_runs(folder / "out")[2]) == overrides["search.trials"]
    return spent


def apart(folder, overrides, variables=None):
    variables = {stand_ins.VARIABLE: str(folder / "witness")} | (variables or {})
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(sweep, folder, overrides, variables).result()


def many_trials(root, sizes):
    """What a sweep of a few trials costs is taken off, so that starting up flatters neither."""
    _, start = apart(root / "few", {"search.trials": FEW, "resources.pack": 8})
    print("| Trials | Seconds | Driver's CPU a trial, ms | Report, s | Report, MB |")
    print("| --- | --- | --- | --- | --- |")
    for size in sizes:
        wall, cpu = apart(root / str(size), {"search.trials": size, "resources.pack": 8})
        out, started = root / str(size) / "out", time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "sweeps", "report", out], check=True, capture_output=True
        )
        seconds, megabytes = (
            time.perf_counter() - started,
            (out / "report.html").stat().st_size / 1e6,
        )
        each = 1000 * (cpu - start) / (size - FEW)
        print(
            f"| {size:,} | {wall:.0f} | {each:.1f} | {seconds:.1f} | {megabytes:.1f} |", flush=True
        )


def many_workers(root, workers, pack, rounds):
    """Measure how busy the workers are, from when the last starts until the first runs out."""
    folder = root / "workers"
    overrides = {"params": {"epochs": 10, "sleep": 1}, "search.early_stopping": "none"}
    overrides |= {"search.trials": workers * pack * rounds, "resources.pack": pack}
    with RayCluster(root / "ray", {stand_ins.VARIABLE: str(folder / "witness")}) as cluster:
        cluster.add_node("sleepers", num_cpus=workers)
        token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": cluster.token}
        _, cpu = apart(folder, overrides, token | {"RAY_ADDRESS": cluster.gcs_address})
    spans = defaultdict(list)
    for entry in stand_ins.witnessed(folder / "witness"):
        spans[entry["worker"]].append(entry["span"])
    start, end = max(own[0][0] for own in spans.values()), min(own[-1][1] for own in spans.values())
    asleep = sum(max(min(b, end) - max(a, start), 0) for own in spans.values() for a, b in own)
    print(
        f"\n{len(spans)} of {workers} workers on 10 s packs of {pack} were "
        f"{asleep / workers / (end - start):.1%} busy over {end - start:.0f} s. The driver took "
        f"{1000 * cpu / workers / rounds:.0f} ms of CPU a pack, its start included."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, nargs="*", default=[500, 5000])
    parser.add_argument("--workers", type=int, default=40)
    parser.add_argument("--pack", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=12)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.trials:
            many_trials(Path(scratch), options.trials)
        if options.workers:
            many_workers(Path(scratch), options.workers, options.pack, options.rounds)


if __name__ == "__main__":
    main()
