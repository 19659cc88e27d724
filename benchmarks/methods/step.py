"""Times training, with PyTorch alone: ``python -m benchmarks.methods.step [--device cuda]``.

A pack's members are drawn from the method's default space, so their phases differ in length. The
peer is one plain loop at their mean. Both sides' epochs include preparing batches and scoring.
"""

import argparse
import math
import random
import statistics
import tempfile
import time
import timeit
from pathlib import Path

import torch
from torch.backends import cudnn
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.methods.random_data import random_data
from benchmarks.peers.plain import LOOPS
from benchmarks.peers.plain_data import Resident, arrays_of
from benchmarks.spaces import drawn
from trainables.cuda import GRAPHS
from trainables.jobs import Job
from trainables.methods import get_method
from trainables.models import parse_model
from trainables.process import configured_torch
from trainables.tasks.task import Task
from trainables.worker import start_pack

CASES = [
    ("table", (64,), "mlp"),
    ("image", (1, 28, 28), "cnn"),
    ("image", (3, 32, 32), "cnn"),
    ("audio", (40,), "conformer"),
    ("image", (3, 32, 32), "wrn-28-2"),
    ("image", (3, 32, 32), "cnn-13"),
]
LENGTHS = ("n1", "n2", "steps_per_epoch")
SHORTENED = {
    "cpu": {"cnn": 0.5, "conformer": 0.3, "wrn-28-2": 0.01, "cnn-13": 0.01},
    "cuda": {"conformer": 0.5, "wrn-28-2": 0.2, "cnn-13": 0.2},
}
"""Slow models take this fraction of a default epoch's steps."""
USUAL_PACKS = {"cpu": (8, 1), "cuda": (16, 4)}
"""Default sweeps of tables and of other data have packs this large, on 2 cores or one GPU."""
ROUNDS = {"cpu": (1, 3), "cuda": (3, 5)}
"""These count the epochs that warm up, and those that are timed."""


def now(device):
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def members_of(method, dataset, size, fraction):
    rng, space = random.Random(0), method.space(dataset)
    space.pop("forest_weight", None)  # The plain loop has no forest to learn from.
    members = [method.params.parse(drawn(space, rng)).model_dump() for _ in range(size)]
    return [m | {k: math.ceil(m[k] * fraction) for k in LENGTHS if k in m} for m in members]


def our_epochs(name, model, members, task):
    """Yields the steps that each epoch took, of all members together."""
    job = Job(name, {"name": model}, 0, "error", dict(enumerate(members)))
    pack, method = start_pack(job, task, job.members), get_method(name)
    for epoch in range(2, pack.shared.epochs):  # BL-JUST's first skips g
        before = int(pack.state["steps"].sum())
        method.train_epoch(pack, task, epoch)
        task.score(pack, task.dataset.validation, "wer" if task.dataset.transcribe else "error")
        pack.take_records()
        yield int(pack.state["steps"].sum()) - before


def plain_epochs(name, model, members, task):
    lengths = {k: round(statistics.mean(m[k] for m in members)) for k in LENGTHS if k in members[0]}
    data = Resident(arrays_of(task.dataset), task.device)
    epochs = LOOPS[name](members[0] | lengths | {"model": model, "epochs": 18}, data)
    for epoch in range(17):
        # cuDNN's search for the quickest kernels pays where shapes are fixed.
        cudnn.benchmark, cudnn.deterministic = data.kind == "image", False
        next(epochs)
        cudnn.benchmark, cudnn.deterministic = False, True
        if epoch:
            yield sum(lengths.values())


def peak_flops():
    """Measure the FLOP/s of a large float32 matrix product on this core."""
    matrix = torch.randn(1024, 1024)
    return 2 * 1024**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=20))


def flops_a_step(epochs):
    with FlopCounterMode(display=False) as counter:
        steps = next(epochs)
    return counter.get_total_flops() / steps


def measure(kind, shape, model, name, sizes, device, folder):
    """Yields for each size of pack: seconds a trial-step, the peer's, and the arithmetic's."""
    fraction, (warm_up, timed) = SHORTENED[device.type].get(model, 1), ROUNDS[device.type]
    scored = (
        round(200 * fraction) if device.type == "cpu" else 200
    )  # or it would outweigh the steps
    dataset = random_data(kind, shape, kind == "audio" and name == "bl-just", folder, scored)
    task = Task(dataset, device)
    members = members_of(get_method(name), dataset, max(sizes), fraction)
    packs = [our_epochs(name, model, members[:size], task) for size in sizes]
    seconds = {epochs: [] for epochs in (plain_epochs(name, model, members, task), *packs)}
    for _ in range(warm_up + timed):  # in turn, so that all meet the same noise
        for epochs, times in seconds.items():
            started = now(device)
            steps = next(epochs)
            times.append((now(device) - started) / steps)
    plain, *ours = (statistics.median(times[warm_up:]) for times in seconds.values())
    for epochs, own in zip(packs, ours, strict=True):
        yield own, plain, flops_a_step(epochs) / peak_flops() if device.type == "cpu" else None


@configured_torch(1)
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--models", nargs="+", default=[case[2] for case in CASES])
    parser.add_argument("--methods", nargs="+", choices=LOOPS, default=list(LOOPS))
    options = parser.parse_args()
    device = options.device
    print("| Data | Model | Method | Pack | ms a trial-step | Plain | Speed-up | Arithmetic |")
    print("| --- | --- | --- | --- | --- | --- | --- | --- |")
    for kind, shape, model in (case for case in CASES if case[2] in options.models):
        largest = parse_model({"name": model}).pack_limit(shape, device.type == "cuda")
        sizes = sorted({min(USUAL_PACKS[device.type][kind != "table"], largest), largest})
        for name in options.methods:
            GRAPHS.reset()  # each case starts as a new worker does
            with tempfile.TemporaryDirectory() as folder:
                found = list(measure(kind, shape, model, name, sizes, device, Path(folder)))
            for size, (ours, plain, floor) in zip(sizes, found, strict=True):
                print(
                    f"| {kind} {'x'.join(map(str, shape))} | {model} | {name} | {size} "
                    f"| {1000 * ours:.4g} | {1000 * plain:.4g} | {plain / ours:.2f}x "
                    f"| {f'{floor / ours:.0%}' if floor else ''} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
