"""How often Meta-Semi's finite difference makes the exact decision, over whole training runs.

Run ``python -m benchmarks.methods.agreement DATA``, where DATA holds the sets of docs/data.md. The
exact decision is forward mode's in float64, which the tests hold equal to the oracle's.
"""

import argparse
import dataclasses
from collections import Counter
from pathlib import Path

import torch

from sweeps.spec.loading import load_spec
from sweeps.spec.preparing import prepare
from trainables.jobs import Job
from trainables.methods.meta_semi import MetaSemi
from trainables.process import configured_torch
from trainables.tasks.task import Task
from trainables.worker import start_pack

CASES = {
    "digits": {"source": "digits", "labeled": 50},
    "letter": {"source": "letter/letter-recognition.csv", "target": "Letter", "labeled": 520},
    "fashion-mnist": {"source": "fashion_mnist/train.parquet", "labeled": 250},
    "cifar10": {"source": "cifar10/train.parquet", "labeled": 1000},
    "fsdd": {"source": "fsdd/fsdd.parquet", "task": "classify", "labeled": 100},
}
MODELS = {"fashion-mnist": "cnn", "cifar10": "cnn", "fsdd": "conformer"}


class Audited(MetaSemi):
    """Trains as ever, and at every ``period``-th step also decides exactly."""

    def __init__(self, exact, period):
        self.exact, self.period, self.counts = exact, period, Counter()

    def example_weights(self, pack, task, *batches):
        self.counts["steps"] += 1
        if self.counts["steps"] % self.period:
            return super().example_weights(pack, task, *batches)
        for key, tensor in pack.state.items():
            self.exact.state[key].copy_(tensor)
        with torch.random.fork_rng([]):
            wide = [
                dataclasses.replace(b, inputs=b.inputs.double(), targets=b.targets.double())
                for b in batches
            ]
            expected = super().example_weights(self.exact, task, *wide)
            self.exact.take_gradient()
        weights = super().example_weights(pack, task, *batches)
        self.counts.update(same=int((weights == expected).sum()), all=weights.numel())
        return weights


def agreement(prepared, period, **changes):
    """Count the matching decisions and all decisions in one run with the default length."""
    task, spec = Task(prepared.dataset, torch.device("cpu")), prepared.spec
    params = prepared.spaces["meta-semi"].nearest({"teacher_temperature": 0.5}) | changes
    job = Job("meta-semi", spec.model, 0, "error", {0: params})
    pack, exact = (
        start_pack(job, task, {0: params | {"precision": p}}) for p in ("float32", "float64")
    )
    assert pack.layout.uses_finite_difference
    method = Audited(exact, period)
    for epoch in range(1, pack.shared.epochs + 1):
        method.train_epoch(pack, task, epoch)
    return method.counts["same"], method.counts["all"]


@configured_torch(1)
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    print("| Data | Model | Decisions checked | Same |\n| --- | --- | --- | --- |")
    for name in options.sets:
        data = CASES[name]
        data = data if name == "digits" else data | {"source": options.data / data["source"]}
        model = {"name": MODELS.get(name, "mlp")}
        prepared = prepare(load_spec({"method": "meta-semi", "data": data, "model": model}))
        same, total = agreement(prepared, period=1 if prepared.dataset.kind == "table" else 10)
        print(
            f"| {name} | {prepared.spec.model['name']} | {total:,} | {same / total:.2%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
