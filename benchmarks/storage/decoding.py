"""Times two submitted sweeps on small files in a delayed S3 store, until each trains.

    python -m benchmarks.storage.decoding [--files 50000 ...] [--layout clips] [--code CHECKOUT]

The cluster is a head without cores and a node with two. ``--code`` runs another checkout on it.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks.measure import ROOT
from tests.helpers import samples
from tests.helpers.stack import RayCluster
from tests.helpers.sweeps import COMMAND
from tests.store.s3 import BUCKET, s3_store


def upload(store, folder, count, layout):
    """Store clips of half a second or images of 32 pixels a side, 600 of them with labels."""

    def put(index):
        rng, label = np.random.default_rng(index), "ab"[index % 2] if index < 600 else ""
        if layout == "images":
            suffix, content = "png", samples.png(rng.integers(0, 256, (32, 32, 3), np.uint8))
        else:
            suffix, content = "wav", samples.encoded(rng.normal(0, 0.1, samples.RATE // 2))
        name = f"{label or 'unlabeled'}/{index:06}.{suffix}"
        store.put(f"{folder}/{name}", content)
        return f"{name},{label}"

    with ThreadPoolExecutor(8) as pool:
        rows = list(pool.map(put, range(count)))
    if layout == "manifest":
        store.put(f"{folder}/list.csv", "\n".join(["audio,label", *rows]).encode())
    return f"s3://{BUCKET}/{folder}" + "/list.csv" * (layout == "manifest")


def sweep(store, cluster, spec, variables):
    """Submit a sweep, and return the seconds until its data is ready and until its first epoch."""
    sweeps, found, peak = cluster.folder / "head/sweeps", {}, 0
    earlier = set(sweeps.glob("*"))
    store.requests.clear()
    started, options = time.perf_counter(), {"env": variables, "cwd": spec.parent}
    submit = [*COMMAND, "submit", spec, "--address", cluster.address]
    client, drivers = subprocess.Popen(submit, stdout=subprocess.DEVNULL, **options), []
    marks = {"ready": ("log.txt", "Training on"), "first epoch": ("journal.log", '"epoch')}
    while len(found) < len(marks):
        time.sleep(0.1)
        assert not client.poll(), "the sweep was refused"
        if not drivers and store.requests:  # The driver is the first to call the store.
            drivers = cluster.processes("sweeps.cluster.job")
        with suppress(psutil.Error):
            peak = max([peak, *(driver.memory_info().rss for driver in drivers)])
        for folder in set(sweeps.glob("*")) - earlier:
            for mark, (name, text) in marks.items():
                if (folder / name).exists() and text in (folder / name).read_text():
                    found.setdefault(mark, round(time.perf_counter() - started, 1))
    uploads = [t for m, t in store.requests if m == "PUT" and re.search("/decoded/.", t)]
    found |= {"requests": dict(store.count()), "uploads of data": len(uploads)}
    client.wait()
    subprocess.run([*COMMAND, "stop", folder.name], capture_output=True, check=True, **options)
    return found | {"driver's MB": peak // 10**6, "load": round(os.getloadavg()[0], 1)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, nargs="+", default=[50_000])
    parser.add_argument("--layout", choices=["clips", "manifest", "images"], default="clips")
    parser.add_argument("--code", type=Path, default=ROOT)
    parser.add_argument("--delay", type=float, default=0.03)
    options = parser.parse_args()
    with s3_store() as store, tempfile.TemporaryDirectory() as scratch:
        store.delay, spec = options.delay, Path(scratch, "spec.yaml")
        own = store.variables | {"PYTHONPATH": str(options.code.absolute())}
        with RayCluster(Path(scratch), own) as cluster:
            cluster.add_node("node", num_cpus=2)
            own |= {"RAY_AUTH_TOKEN": cluster.token, "SEMISWEEP_HOME": f"{scratch}/client"}
            for count in options.files:
                source = upload(store, f"data-{count}", count, options.layout)
                given = {"method": "supervised", "data": {"source": source}}
                given["model"] = {"name": "cnn" if options.layout == "images" else "conformer"}
                given["storage"] = f"s3://{BUCKET}/sweeps-{count}"
                given["params"] = {"epochs": 1, "n2": 2, "n3": 0}
                given["search"] = {"trials": 1, "confirm": False, "baselines": []}
                spec.write_text(json.dumps(given))
                for name in ("first", "second"):
                    found = sweep(store, cluster, spec, os.environ | own)
                    print(f"{count:,} files, {name} sweep: {found}", flush=True)


if __name__ == "__main__":
    main()
