"""A sweep wired by hand: ``python -m benchmarks.peers.stock WIRING FOLDER``.

FOLDER holds ``peer.json`` with the space and budget, and semisweep's splits as ``data.npz``.
"""

import json
import multiprocessing
import os
import random
import sys
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks.peers.plain import LOOPS
from benchmarks.peers.plain_data import Loaded, Resident
from benchmarks.spaces import drawn


def curve(config, plan, folder):
    """Tables are indexed as they lie, and images and clips go through a ``DataLoader``."""
    torch.set_num_threads(1)
    arrays = dict(np.load(folder / "data.npz"))
    data = (Resident if arrays["kind"] == "table" else Loaded)(arrays)
    return LOOPS[plan["method"]](config | {key: plan[key] for key in ("model", "seed")}, data)


def stock(plan, folder, reuse):
    """Ray Tune, ``OptunaSearch`` and ``MLflowLoggerCallback``, as their manuals join them."""
    if reuse:
        os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"
    import ray
    from ray import tune
    from ray.air.integrations.mlflow import MLflowLoggerCallback
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search.optuna import OptunaSearch

    def trainable(config):
        for point in curve(config, plan, folder):
            tune.report(point)

    def domain(entry):
        if not isinstance(entry, dict):
            return entry
        if isinstance(entry["low"], int):
            return tune.randint(entry["low"], entry["high"] + 1)
        return (tune.loguniform if entry.get("log") else tune.uniform)(entry["low"], entry["high"])

    ray.init(address="local", include_dashboard=False)
    tracking = MLflowLoggerCallback(f"sqlite:///{folder}/mlflow.db", experiment_name="peer")
    last, rung = plan["last_epoch"], plan["first_rung"]
    results = tune.Tuner(
        trainable,
        param_space={name: domain(entry) for name, entry in plan["space"].items()},
        tune_config=tune.TuneConfig(
            metric="validation",
            mode="min",
            search_alg=OptunaSearch(seed=plan["seed"]),
            scheduler=ASHAScheduler(max_t=last, grace_period=rung) if rung else None,
            num_samples=plan["trials"],
            max_concurrent_trials=os.cpu_count(),
            reuse_actors=reuse,
        ),
        run_config=tune.RunConfig(storage_path=str(folder / "tune"), callbacks=[tracking]),
    ).fit()
    assert len(results) == plan["trials"] and not results.errors, results.errors
    ends = [result.metrics for result in results if result.metrics["training_iteration"] == last]
    return [(end["timestamp"], end["validation"]) for end in ends]


def last_score(config, plan, folder):
    *_, last = curve(config, plan, folder)
    return time.time(), last["validation"]


def bare(plan, folder):
    """Train random settings in a process for each core, without Ray, a sampler or tracking."""
    rng = random.Random(0)
    jobs = [(drawn(plan["space"], rng), plan, folder) for _ in range(plan["trials"])]
    with multiprocessing.get_context("fork").Pool() as pool:
        return pool.starmap(last_score, jobs, chunksize=1)


def main(wiring, folder):
    plan = json.loads((folder / "peer.json").read_text())
    ends = bare(plan, folder) if wiring == "bare" else stock(plan, folder, wiring == "reuse")
    (folder / "ends.json").write_text(json.dumps(ends))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
