"""Times training steps, with PyTorch alone: ``python benchmarks/step.py [--device cuda]``.

Meta-Semi's step is timed beside the literal second-order form on the same network and batch sizes.
Preparation is the time spent drawing, gathering, augmenting and mixing batches. The data is random
and of the usual shapes, since its values don't change the work.
"""

import argparse
import copy
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks.plain import literal_weights
from trainables.cpu import use_cores
from trainables.data.dataset import Dataset, Split
from trainables.data.store import Store
from trainables.jobs import Job
from trainables.methods import get_method
from trainables.models import parse_model
from trainables.tasks.batch import Batch
from trainables.tasks.task import Task
from trainables.worker import start_pack

ROWS = 4000
CASES = [
    ("table", (64,), "mlp", "bl-just", {}),
    ("table", (64,), "mlp", "meta-semi", {}),
    ("image", (1, 28, 28), "cnn", "bl-just", {}),
    ("image", (1, 28, 28), "cnn", "meta-semi", {}),
    ("image", (3, 32, 32), "cnn", "bl-just", {}),
    ("image", (3, 32, 32), "cnn", "meta-semi", {}),
    ("image", (3, 32, 32), "wrn-28-2", "meta-semi", {}),
    ("audio", (40,), "conformer", "bl-just", {}),
    ("audio", (40,), "conformer", "bl-just", {"unsupervised_loss": "best-rq"}),
    ("audio", (40,), "conformer", "bl-just", {"unsupervised_loss": "cpc"}),
    ("audio", (40,), "conformer", "meta-semi", {}),
]


def random_data(kind, shape, transcribe, folder):
    rng, offsets, count = np.random.default_rng(0), None, ROWS
    labels = rng.integers(10, size=ROWS)
    preprocessing = {"mean": [0.0] * shape[0], "scale": [100.0] * shape[0]}
    if kind == "table":
        inputs = rng.normal(size=(ROWS, *shape)).astype(np.float32)
        preprocessing = {"columns": [{"flag_missing": False}] * shape[0]}
    else:
        if kind == "audio":
            offsets = np.concatenate([[0], np.sort(rng.integers(25, 70, ROWS)).cumsum()])
            count = offsets[-1]
        dtype = "uint8" if kind == "image" else "float16"
        rng.integers(255, size=(count, *shape)).astype(dtype).tofile(folder / "values")
        inputs = Store((folder / "values",), shape, dtype)
    if transcribe:
        labels = np.array([str(label) * 2 + "01" for label in labels], dtype=object)
    few = Split(np.arange(0, ROWS, 20), labels[::20])
    classes = tuple("0123456789")
    return Dataset(
        kind,
        inputs,
        shape,
        few,
        np.arange(ROWS),
        few,
        few,
        classes,
        preprocessing,
        "",
        (),
        offsets,
        transcribe,
    )


def now(device):
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def literal_step(task, pack):
    """A plain module in the same memory layout, on ready batches that cost it nothing."""
    model, params = copy.deepcopy(pack.network), pack.shared
    teacher = copy.deepcopy(model).eval().requires_grad_(False)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9, nesterov=True, weight_decay=5e-4)
    average = torch.optim.swa_utils.get_ema_multi_avg_fn(0.95)
    keyed = next(pack.phase("peer", 1, [1] * len(pack)))
    labeled, everything, unlabeled = get_method("meta-semi").mix(keyed, task)
    x, y = labeled.inputs[0], labeled.targets[0]

    def step():
        teacher(unlabeled.inputs).softmax(1)
        losses = F.cross_entropy(
            model(everything.inputs[0]), everything.targets[0], reduction="none"
        )
        keep, _ = literal_weights(model, losses, lambda m: F.cross_entropy(m(x), y))
        optimizer.zero_grad()
        ((keep * losses).sum() / keep.sum().clamp(min=1)).backward()
        optimizer.step()
        average(list(teacher.parameters()), list(model.parameters()), None)

    assert len(everything) == params.labeled_batch + params.unlabeled_batch
    return step


def preparation_share(train, task, device):
    """Wraps the calls that make batches, counting nested ones once."""
    spent, mixup = Counter(), Batch.mixup

    def timed(call):
        def wrapper(*arguments, **options):
            spent["depth"] += 1
            started = now(device)
            result = call(*arguments, **options)
            spent["depth"] -= 1
            spent["seconds"] += (now(device) - started) * (not spent["depth"])
            return result

        return wrapper

    for name in ("labeled", "unlabeled", "view"):
        setattr(task, name, timed(getattr(task, name)))
    Batch.mixup, started = timed(mixup), now(device)
    train()
    Batch.mixup = mixup
    return spent["seconds"] / (now(device) - started)


def measure(kind, shape, model, name, changes, device, folder):
    method = get_method(name)
    task = Task(random_data(kind, shape, kind == "audio" and name == "bl-just", folder), device)
    params = {k: v for k, v in method.space(task.dataset).items() if not isinstance(v, dict | list)}
    size = min(parse_model({"name": model}).pack_limit(shape, device.type == "cuda"), 64)
    size = size if device.type == "cuda" else min(size, 8)  # as in a default sweep on 2 cores
    job = Job(name, {"name": model}, 0, "error", dict.fromkeys(range(size), params | changes))
    pack = start_pack(job, task, job.members)
    pack.step_limit = 1 if model == "wrn-28-2" else 10

    def train():
        before = int(pack.state["steps"].sum())
        method.train_epoch(pack, task, 2)
        return int(pack.state["steps"].sum()) - before

    contenders = {"ours": train}
    if name == "meta-semi" and kind != "audio":
        step = literal_step(task, pack)
        contenders["literal"] = lambda: len([step() for _ in range(pack.step_limit)])
    seconds = {contender: [] for contender in contenders}
    for _ in range(5):  # in turn, so that both meet the same noise
        for contender, call in contenders.items():
            started = now(device)
            steps = call()
            seconds[contender].append((now(device) - started) / steps)
    ours, *literal = (1000 * statistics.median(times[1:]) for times in seconds.values())
    peer = f"{literal[0]:.2f} | {literal[0] / ours:.1f}x" if literal else " | "
    label = " ".join([name, *changes.values()])
    share = preparation_share(lambda: [train() for _ in range(2)], task, device)
    data = f"{kind} {'x'.join(map(str, shape))}"
    return f"| {data} | {model} | {label} | {size} | {ours:.2f} | {peer} | {share:.1%} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--models", nargs="+", default=[case[2] for case in CASES])
    options = parser.parse_args()
    use_cores(1)
    print(
        "| Data | Model | Method | Pack | ms a trial-step | Literal, ms | Speed-up | Preparation |"
    )
    print("| --- | --- | --- | --- | --- | --- | --- | --- |")
    for case in CASES:
        if case[2] in options.models:
            with tempfile.TemporaryDirectory() as folder:
                print(measure(*case, options.device, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
