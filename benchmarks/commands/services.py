"""Times a submitted job, the MLflow UI and a served export, on made-up data and default models.

``python -m benchmarks.commands.services [--kinds table ...] [--times N]``, where the data has N
times its usual size. The job and the local run each start with an empty cache.
"""

import argparse
import base64
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas
import requests

import sweeps
from benchmarks.commands.sizes import SWEEP, audio, images, table
from benchmarks.measure import timed
from sweeps.tracking.tracker import PRIVACY
from tests.helpers.stack import PATH, RayCluster, answers, free_ports, kill_family
from tests.helpers.sweeps import COMMAND, wait_until

WORDS = {
    "late": "slow delayed waiting",
    "lost": "missing gone vanished",
    "kept": "fine good thanks",
}


def text(folder, count, rng):
    """Write short messages, of which some words give the class away."""
    filler = ["my", "the", "order", "parcel", "was", "is", "still", "today", "again", "please"]
    labels = rng.choice(list(WORDS), count)
    messages = [" ".join(rng.choice(filler + WORDS[label].split(), 14)) for label in labels]
    pandas.DataFrame({"message": messages, "label": labels}).to_csv(
        folder / "notes.csv", index=False
    )
    return folder / "notes.csv"


KINDS = {
    "table": (table, 20_000, 1000),
    "text": (text, 1000, 200),
    "image": (images, 150, 32),
    "audio": (audio, 150, 32),
}
"""Each has its writer, its usual size, and the size of a request for a batch."""


def records(kind, source, count):
    if source.suffix == ".csv":
        rows = pandas.read_csv(source, nrows=count, dtype=str, keep_default_na=False)
        return rows.drop(columns="label").to_dict("records")
    files = sorted(source.parent.rglob("*.jpg" if kind == "image" else "*.wav"))[:count]
    return [{kind: base64.b64encode(file.read_bytes()).decode()} for file in files]


@contextmanager
def served(command, path):
    """Start a server, and yield its address and the seconds until ``path`` answered."""
    [port], started = free_ports(1), time.perf_counter()
    process = subprocess.Popen(
        [*command, f"--port={port}"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | PRIVACY | {"PATH": PATH},
    )
    try:
        wait_until(lambda: answers(f"http://127.0.0.1:{port}/{path}"))
        yield f"http://127.0.0.1:{port}", time.perf_counter() - started
    finally:
        kill_family(process)


def request_seconds(address, rows, repeats):
    def once():
        started = time.perf_counter()
        answer = requests.post(f"{address}/invocations", json={"dataframe_records": rows})
        assert len(answer.json()["predictions"]) == len(rows), answer.text
        return time.perf_counter() - started

    return statistics.median([once() for _ in range(repeats + 1)][1:])


def job_seconds(folder):
    """Return how long ``submit`` takes to return, and the job to end, on an idle cluster."""
    with RayCluster(folder / "ray") as cluster:
        cluster.add_node("worker", num_cpus=os.cpu_count())
        os.environ["RAY_AUTH_TOKEN"], started = cluster.token, time.perf_counter()
        command = [*COMMAND, "submit", "spec.json", "--address", cluster.address]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        returned = time.perf_counter() - started
        log = "\n".join(sweeps.logs(sweeps.list_sweeps()[0]["id"], follow=True))
        assert "Finished" in log, log
        return returned, time.perf_counter() - started


def measure(kind, times, folder):
    write, count, batch = KINDS[kind]
    source = write(folder, count * times, np.random.default_rng(0))
    spec = SWEEP | {"data": {"source": str(source), "labeled": 30}}
    # With a baseline, the export of rows or features is the usual blend.
    spec["search"] = spec["search"] | {"baselines": ["supervised"]}
    (folder / "spec.json").write_text(json.dumps(spec))
    os.environ["SEMISWEEP_HOME"] = str(folder / "home")
    returned, job = job_seconds(folder)
    run, _ = timed([*COMMAND, "run", "spec.json", "--out", "sweep"], folder)
    with served([*COMMAND, "ui"], "health") as (_, ui):
        model = sweeps.export(folder / "sweep", out=folder / "export") / "model"
    serve = [sys.executable, "-m", "mlflow", "models", "serve", "--env-manager=local", "-m", model]
    with served(serve, "ping") as (address, start):
        rows = records(kind, source, batch)
        one, many = request_seconds(address, rows[:1], 20), request_seconds(address, rows, 3)
    return (
        f"| {count * times:,} of {kind} | {run:.0f} | {returned:.1f} | {job:.0f} | {ui:.0f} "
        f"| {start:.0f} | {1000 * one:.0f} | {batch / many:,.0f} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--times", type=int, default=1)
    options = parser.parse_args()
    print("| Data | run, s | submit, s | job, s | ui, s | serve, s | One input, ms | A second |")
    for kind in options.kinds:
        with tempfile.TemporaryDirectory() as scratch:
            print(measure(kind, options.times, Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
