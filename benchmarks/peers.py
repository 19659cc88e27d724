"""A sweep wired by hand: ``python -m benchmarks.peers WIRING FOLDER``.

FOLDER holds the spec that semisweep is given, and the same splits as ``data.npz``.
"""

import json
import math
import multiprocessing
import os
import random
import sys
from pathlib import Path

import numpy as np
import torch

from benchmarks.plain import LOOPS


def curve(config, folder):
    torch.set_num_threads(1)
    data = {name: torch.from_numpy(array) for name, array in np.load(folder / "data.npz").items()}
    return LOOPS[config["method"]](config, data)


def stock(spec, folder, reuse):
    """Ray Tune, ``OptunaSearch`` and ``MLflowLoggerCallback``, as their manuals join them."""
    if reuse:
        os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"
    import ray
    from ray import tune
    from ray.air.integrations.mlflow import MLflowLoggerCallback
    from ray.tune.search.optuna import OptunaSearch

    def trainable(config):
        for point in curve(config, folder):
            tune.report(point)

    def domain(entry):
        if not isinstance(entry, dict):
            return entry
        return (tune.loguniform if entry.get("log") else tune.uniform)(entry["low"], entry["high"])

    ray.init(address="local", include_dashboard=False)
    tracking = MLflowLoggerCallback(f"sqlite:///{folder}/mlflow.db", experiment_name="peer")
    results = tune.Tuner(
        trainable,
        param_space={"method": spec["method"]} | {k: domain(v) for k, v in spec["params"].items()},
        tune_config=tune.TuneConfig(
            metric="validation",
            mode="min",
            search_alg=OptunaSearch(seed=0),
            num_samples=spec["search"]["trials"],
            max_concurrent_trials=os.cpu_count(),
            reuse_actors=reuse,
        ),
        run_config=tune.RunConfig(storage_path=str(folder / "tune"), callbacks=[tracking]),
    ).fit()
    return [result.metrics["validation"] for result in results if not result.error]


def last_score(config, folder):
    return list(curve(config, folder))[-1]["validation"]


def bare(spec, folder):
    """Random settings over a process a core. No Ray, no sampler and no tracking."""
    rng = random.Random(0)

    def value(entry):
        if not isinstance(entry, dict):
            return entry
        if entry.get("log"):
            return math.exp(rng.uniform(math.log(entry["low"]), math.log(entry["high"])))
        return rng.uniform(entry["low"], entry["high"])

    jobs = [
        ({"method": spec["method"]} | {k: value(v) for k, v in spec["params"].items()}, folder)
        for _ in range(spec["search"]["trials"])
    ]
    with multiprocessing.get_context("fork").Pool() as pool:
        return pool.starmap(last_score, jobs, chunksize=1)


def main(wiring, folder):
    spec = json.loads((folder / "spec.json").read_text())
    scores = bare(spec, folder) if wiring == "bare" else stock(spec, folder, wiring == "reuse")
    outcome = {"trials": {"complete": len(scores)}, "best": {"validation": min(scores)}}
    (folder / "summary.json").write_text(json.dumps(outcome))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
