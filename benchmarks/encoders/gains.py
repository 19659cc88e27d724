"""Compares default sweeps with a frozen encoder and logistic regression.

Run ``python -m benchmarks.encoders.gains DATA [SET...]``. The peer has the sweep's own features,
and its training and validation labels. Results stay in ``--results``, so this can be stopped and
run again; empty that folder, but for ``home``, after changing the code.
"""

import argparse
import json
import shutil
import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean, geometric_mean

import numpy as np

import sweeps
from benchmarks.encoders.sets import SETS, spec_of
from benchmarks.measure import resumable_options
from benchmarks.peers.frozen import logistic_regression
from sweeps.spec.encoded import dataset_for, store_of
from sweeps.spec.loading import load_spec
from sweeps.spec.preparing import prepare
from sweeps.store.folder import write_text

METHODS = ("bl-just", "meta-semi")


def raw_features(prepared, rows):
    """Return the encoder's features before they are reduced."""
    store = store_of(prepared, prepared.spec.model["encoder"])
    found = dict(store.outputs(prepared.dataset.raw.keys[rows, 0]))
    return np.concatenate([found[index] for index in range(len(rows))])


def peer(spec):
    prepared = prepare(load_spec(spec))
    dataset_for(prepared, prepared.spec.model)
    data = prepared.dataset
    rows = np.concatenate([data.labeled.rows, data.validation.rows])
    labels = np.concatenate([data.labeled.labels, data.validation.labels])
    model = logistic_regression(raw_features(prepared, rows), labels)
    return {"test": 1 - model.score(raw_features(prepared, data.test.rows), data.test.labels)}


def sweep(spec, folder):
    """BL-JUST's sweep tunes the baseline too, so Meta-Semi's need not."""
    shutil.rmtree(folder, ignore_errors=True)
    changes, started = {"data.refit": True}, time.time()  # as if the file had only these labels
    changes |= {} if spec["method"] == METHODS[0] else {"search.baselines": []}
    summary = sweeps.run(spec, overrides=changes, out=folder, quiet=True)
    shutil.rmtree(folder)
    found = {name: winner.test for name, winner in summary.baselines.items()}
    found |= {"test": summary.best.test, "export": summary.export.test}
    return found | {"seconds": time.time() - started}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda path: Path(path).absolute())
    parser.add_argument("sets", nargs="*", help=f"of {', '.join(SETS)}; by default all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    options = resumable_options(parser, "encoders")

    def runs(name, labels, contender):
        for seed in options.seeds:
            path = options.results / f"{name}-{labels}-{contender}-{seed}.json"
            if not path.exists():
                spec = spec_of(options.data, name, labels, seed)
                if contender == "peer":
                    outcome = peer(spec)
                else:
                    outcome = sweep(spec | {"method": contender}, path.with_suffix(""))
                write_text(path, json.dumps(outcome))
            yield json.loads(path.read_text())

    ratios = defaultdict(list)
    for name in options.sets or SETS:
        for labels in (5, 15):
            theirs = [run["test"] for run in runs(name, labels, "peer")]
            cells, longest = [name, str(labels), f"{fmean(theirs):.1%}"], 0
            for method in options.methods:
                ours = list(runs(name, labels, method))
                if "supervised" in ours[0]:
                    cells.append(f"{fmean(run['supervised'] for run in ours):.1%}")
                longest = max(longest, *(run["seconds"] for run in ours))
                shown = {method: "test"} | ({"export": "export"} if method == METHODS[0] else {})
                for title, key in shown.items():
                    each = [run[key] / error for run, error in zip(ours, theirs, strict=True)]
                    error = fmean(run[key] for run in ours)
                    ratios[title].append(error / fmean(theirs))
                    spread = f"{ratios[title][-1]:.2f} ({min(each):.2f} to {max(each):.2f})"
                    cells += [f"{error:.1%}", spread]
            print(f"| {' | '.join(cells)} | {longest:.0f} |", flush=True)
    for method, each in ratios.items():
        print(f"{method}: the geometric mean of the ratios is {geometric_mean(each):.2f}")


if __name__ == "__main__":
    main()
