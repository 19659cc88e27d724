"""Times reading data, and a worker's memory: ``python -m benchmarks.commands.data DATA``.

DATA holds the public sets of docs/data.md. Every figure comes from a new process.
"""

import argparse
import multiprocessing
import pickle
import resource
import tempfile
import time
from pathlib import Path

import psutil
import pyarrow.parquet

from trainables.data.cache import Cache
from trainables.data.load import load_dataset
from trainables.data.settings import DataSettings


def load(source, target, scratch):
    started = time.perf_counter()
    settings = DataSettings(source=str(source), target=target, labeled=250)
    dataset = load_dataset(settings, Cache(scratch / "cache"))
    seconds = time.perf_counter() - started
    (scratch / "dataset").write_bytes(pickle.dumps(dataset))  # as it would travel to a worker
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def private_megabytes(scratch):
    """Measure private memory, without mapped files, after training and drawing 200,000 rows."""
    import torch

    from trainables.jobs import Job
    from trainables.methods import get_method
    from trainables.models import DEFAULT_MODELS
    from trainables.tasks.task import Task
    from trainables.worker import start_pack

    task = Task(pickle.loads((scratch / "dataset").read_bytes()), torch.device("cpu"))
    job = Job(
        "bl-just", {"name": DEFAULT_MODELS[task.dataset.kind]}, 0, "", {0: {"n1": 3, "n2": 3}}
    )
    pack = start_pack(job, task, job.members)
    get_method("bl-just").train_epoch(pack, task, 2)
    for live in pack.phase("draw", 1, [200_000 // pack.shared.unlabeled_batch]):
        task.unlabeled(live)
    memory = psutil.Process().memory_info()
    return (memory.rss - memory.shared) / 1e6


def apart(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def tenfold(source, folder):
    table, path = pyarrow.parquet.read_table(source), folder / "tenfold.parquet"
    with pyarrow.parquet.ParquetWriter(path, table.schema) as writer:
        for _ in range(10):
            writer.write_table(table)
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    root = parser.parse_args().data
    print("| Data | First open, s | Its peak MB | Cached open, s | Worker's private MB |")
    print("| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        scratch, fashion = Path(folder), root / "fashion_mnist/train.parquet"
        for name, source, target in (
            ("letter", root / "letter/letter-recognition.csv", "Letter"),
            ("FSDD", root / "fsdd/fsdd.parquet", "text"),
            ("CIFAR-10, 20,000", root / "cifar10/train.parquet", None),
            ("Fashion-MNIST, 60,000", fashion, None),
            ("The same ten times over", apart(tenfold, fashion, scratch), None),
        ):
            (first, peak), (again, _) = (apart(load, source, target, scratch) for _ in range(2))
            memory = apart(private_megabytes, scratch)
            print(f"| {name} | {first:.1f} | {peak:.0f} | {again:.2f} | {memory:.0f} |", flush=True)


if __name__ == "__main__":
    main()
