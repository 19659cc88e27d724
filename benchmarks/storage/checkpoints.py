"""Times a pack's checkpoints in a delayed S3 store, as a share of the pack's whole time.

    python -m benchmarks.storage.checkpoints [--epochs 18 ...] [--members 256] [--code CHECKOUT]

The pack is BL-JUST on the digits with the default MLP, on one core. Afterwards the driver deletes
all its checkpoints. ``--code`` runs another checkout.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def train(storage, members, epochs, scratch):
    import torch

    from trainables import worker
    from trainables.data.cache import Cache
    from trainables.data.load import load_dataset
    from trainables.data.settings import DataSettings
    from trainables.jobs import Job
    from trainables.tasks.task import Task

    spent = []

    def timed(method):
        def call(*arguments, **options):
            started = time.perf_counter()
            method(*arguments, **options)
            spent.append(time.perf_counter() - started)

        return call

    # The first reads the members' checkpoints, and the second serialises and writes them.
    worker._Training.__init__ = timed(worker._Training.__init__)
    worker._Training._save = timed(worker._Training._save)
    torch.set_num_threads(1)
    dataset = load_dataset(DataSettings(source="digits", labeled=50), Cache(scratch))
    params = {"epochs": epochs, "n1": 4, "n2": 26, "n3": 20}
    trials = {n: params | {"alpha": 0.003 + n * 1e-5} for n in range(members)}
    job, task = (
        Job("bl-just", {"name": "mlp"}, 0, "error", trials),
        Task(dataset, torch.device("cpu")),
    )
    started, cpu = time.perf_counter(), time.process_time()
    *_, last = worker.run_job(job, task, storage / "checkpoints")
    seconds = time.perf_counter() - started
    assert [progress.state for progress in last] == ["done"] * members
    return {
        "pack's s": round(seconds, 1),
        "pack's CPU s": round(time.process_time() - cpu, 1),
        "read's s": round(spent[0], 2),
        "saves' s": [round(each, 2) for each in spent[1:]],
        "share": f"{sum(spent) / seconds:.1%}",
        "MB a save": members * len((storage / "checkpoints/0.safetensors").read()) // 10**6,
    }


def delete(storage, members, scratch):
    from sweeps.store.lease import Lease
    from sweeps.store.mirror import Mirror

    lease = Lease(storage, "benchmark")
    lease.acquire(print, is_new=True)
    mirror, started = Mirror(scratch / "journal.log", storage, lease), time.perf_counter()
    for number in range(members):
        mirror.once_durable((storage / f"checkpoints/{number}.safetensors").delete)
    mirror.flush()
    waited = time.perf_counter() - started
    mirror.close()
    return {
        "deletes' s": round(time.perf_counter() - started, 1),
        "driver's wait": round(waited, 1),
    }


def measure(root, members, epochs):
    from trainables.storage import StoragePath

    with tempfile.TemporaryDirectory() as scratch:
        found = train(StoragePath(root), int(members), int(epochs), Path(scratch))
        print(json.dumps(found | delete(StoragePath(root), int(members), Path(scratch))))


def main():
    from benchmarks.measure import ROOT
    from tests.store.s3 import BUCKET, s3_store

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, nargs="+", default=[18])
    parser.add_argument("--members", type=int, default=256)
    parser.add_argument("--code", type=Path, default=ROOT)
    parser.add_argument("--delay", type=float, default=0.03)
    options = parser.parse_args()
    with s3_store() as store:
        store.delay = options.delay
        variables = os.environ | store.variables | {"PYTHONPATH": str(options.code.absolute())}
        for run, epochs in enumerate(options.epochs):
            store.requests.clear()
            given = ["--measure", f"s3://{BUCKET}/{run}", str(options.members), str(epochs)]
            output = subprocess.check_output(
                [sys.executable, "-P", __file__, *given], env=variables
            )
            found = json.loads(output) | {"requests": dict(store.count("/checkpoints/"))}
            print(f"{epochs} epochs: {found}, load {os.getloadavg()[0]:.1f}", flush=True)


if __name__ == "__main__":
    measure(*sys.argv[2:]) if sys.argv[1:2] == ["--measure"] else main()
