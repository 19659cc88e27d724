"""Measures how well early epochs predict the last: ``python -m benchmarks.search.rungs DATA``.

Random settings from each default space are trained in full. Only validation scores are used, on
splits that no reported result uses. Curves stay in ``--results``, so this can be stopped and run
again.
"""

import argparse
import json
import math
import random
import tempfile
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from benchmarks.encoders.sets import spec_of
from benchmarks.measure import resumable_options
from benchmarks.search.tables import table_spec
from benchmarks.spaces import drawn
from sweeps.spec.encoded import dataset_for
from sweeps.spec.loading import load_spec
from sweeps.spec.preparing import prepare
from sweeps.store.folder import write_text
from trainables.jobs import Job
from trainables.packs.batch import default_device
from trainables.process import configured_torch
from trainables.tasks.task import Task
from trainables.worker import run_job

SEED, NINTHS = 100, (1, 2, 3, 4, 6)
CASES = {
    "digits bl-just": 32,
    "letter bl-just": 32,
    "digits meta-semi": 32,
    "letter meta-semi": 32,
    "snips bl-just": 32,
    "snips meta-semi": 32,
    "fsdd bl-just": 9,
    "fashion-mnist meta-semi": 9,
}
"""Each case trains this many settings. The last two train one at a time, from scratch."""
FILES = {"fsdd": "fsdd/fsdd.parquet", "fashion-mnist": "fashion_mnist/train.parquet"}


def spec_for(root, name, method):
    if name in FILES:
        return load_spec(f"{name}-{method}", {"data.source": root / FILES[name], "data.seed": SEED})
    if name == "snips":
        spec = spec_of(root, name, seed=SEED, method=method)
        return load_spec(spec, {"data.validation": 300, "model.max_unlabeled": 3000})
    return table_spec(root, name, method, {"data.seed": SEED})


def trained(root, case, results):
    """Yield each setting with its validation error after each epoch. The loss only breaks ties."""
    name, method = case.split()
    prepared = prepare(spec_for(root, name, method))
    space, rng, size = prepared.spaces[method], random.Random(SEED), 1 if name in FILES else 16
    task = Task(dataset_for(prepared, space.model), default_device())
    for start in range(0, CASES[case], size):
        members = {number: drawn(space.plain(), rng) for number in range(size)}
        if not (path := results / f"{case} {start}.json").exists():
            job = Job(method, space.model, SEED, prepared.spec.search.metric, members)
            curves = {number: {} for number in members}
            with tempfile.TemporaryDirectory() as folder:
                for progress in (p for each in run_job(job, task, Path(folder)) for p in each):
                    curves[progress.trial] |= {
                        epoch: point["validation"] + 1e-6 * point["validation_loss"]
                        for epoch, point in progress.curve.items()
                    }
            write_text(path, json.dumps([(members[n], [*curves[n].values()]) for n in members]))
        yield from json.loads(path.read_text())


def regret(scores, epoch):
    """Return the mean points lost by training on only the leading third of nine settings."""
    rng = np.random.default_rng(0)
    samples = rng.permuted(np.tile(np.arange(len(scores)), (1000, 1)), axis=1)[:, :9]
    leaders = np.take_along_axis(samples, scores[samples, epoch - 1].argsort(1)[:, :3], 1)
    return 100 * np.mean(scores[leaders, -1].min(1) - scores[samples, -1].min(1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda path: Path(path).absolute())
    parser.add_argument("cases", nargs="*", default=list(CASES))
    options = resumable_options(parser, "rungs")
    print("Rank correlation with the final error, and regret in points, by the part trained\n")
    print("| Data | Method |", " | ".join(f"{ninths}/9" for ninths in NINTHS), "|")
    for case in options.cases:
        with configured_torch(1):
            settings, curves = zip(*trained(options.data, case, options.results), strict=True)
        scores = np.array([curve for curve in curves if len(curve) == max(map(len, curves))])
        epochs = [math.ceil(settings[0]["epochs"] * ninths / 9) for ninths in NINTHS]
        cells = [
            f"{spearmanr(scores[:, epoch - 1], scores[:, -1])[0]:.2f}, {regret(scores, epoch):.1f}"
            for epoch in epochs
        ]
        print("|", " | ".join([*case.split(), *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
