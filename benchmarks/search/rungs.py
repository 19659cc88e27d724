"""Measures how well early epochs predict the last: ``python -m benchmarks.search.rungs DATA``.

Random settings from each default space are trained in full. Only validation scores are used, on
splits that no reported result uses. Regret is how much worse the best final score is among the
quarter that leads at an epoch than among all 48 of a sample.
"""

import argparse
import multiprocessing
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import optuna
import torch
from scipy.stats import spearmanr

from benchmarks.search.tables import METHODS, SETS, table_spec
from sweeps.search.samplers import suggest
from sweeps.spec.preparing import prepare
from trainables.jobs import Job
from trainables.process import configured_torch
from trainables.tasks.task import Task
from trainables.worker import run_job

EPOCHS = (1, 2, 3, 4, 6, 9, 12)


@configured_torch(1)
def curves(root, name, method, seed):
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    prepared = prepare(table_spec(root, name, method, {"data.seed": seed}))
    space, task = prepared.spaces[method], Task(prepared.dataset, torch.device("cpu"))
    study, found = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed)), {}
    for start in range(0, 64, 16):
        members = {start + i: suggest(study.ask(), space) for i in range(16)}
        with tempfile.TemporaryDirectory() as folder:
            for reports in run_job(
                Job(method, space.model, seed, "error", members), task, Path(folder)
            ):
                for progress in reports:
                    found.setdefault(progress.trial, {}).update(progress.curve)
    whole = [curve for curve in found.values() if len(curve) == max(map(len, found.values()))]
    # The loss only breaks ties.
    return np.array(
        [[p["validation"] + 1e-6 * p["validation_loss"] for p in c.values()] for c in whole]
    )


def regret(scores, epoch):
    samples = np.random.default_rng(0).permuted(np.tile(np.arange(len(scores)), (500, 1)), axis=1)[
        :, :48
    ]
    leaders = np.take_along_axis(samples, scores[samples, epoch - 1].argsort(1)[:, :12], 1)
    return np.mean(scores[leaders, -1].min(1) - scores[samples, -1].min(1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    root, cases = parser.parse_args().data, list(product(SETS, METHODS))
    print("Rank correlation with the final error, and regret in points, by epoch of 18\n")
    print(
        "| Data | Method | "
        + " | ".join(map(str, EPOCHS))
        + " |\n"
        + "| --- " * (2 + len(EPOCHS))
        + "|"
    )
    with multiprocessing.get_context("spawn").Pool() as pool:
        for case in cases:
            runs = pool.starmap(curves, [(root, *case, seed) for seed in (100, 101)])
            cells = [
                f"{np.mean([spearmanr(s[:, e - 1], s[:, -1])[0] for s in runs]):.2f}, "
                f"{100 * np.mean([regret(s, e) for s in runs]):.1f}"
                for e in EPOCHS
            ]
            print("| " + " | ".join([*case, *cells]) + " |", flush=True)


if __name__ == "__main__":
    main()
