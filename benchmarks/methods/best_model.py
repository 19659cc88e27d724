"""Compares unedited sweeps' exports on tables with scikit-learn's best by cross-validation.

Run ``python -m benchmarks.methods.best_model DATA [SET...]``. With ``--shuffled``, each column of
the unlabelled rows is shuffled on its own, and the verdicts are counted instead. Results stay in
``--results``, so this can be stopped and run again; empty that folder after changing the code.
"""

import argparse
import json
import shutil
import sys
import time
import warnings
from collections import Counter
from pathlib import Path
from statistics import fmean, geometric_mean

import numpy as np
import pandas
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

import sweeps
from benchmarks.measure import resumable_options
from benchmarks.peers.chosen import chosen_model
from sweeps.spec.loading import load_spec
from sweeps.spec.preparing import prepare
from sweeps.store.folder import write_text
from tests.helpers.sweeps import sweep_here
from trainables.process import configured_torch
from trainables.scoring.metrics import calibration_error

TUNED_ON = ("bank", "spambase", "pendigits", "letter")
FOR_REPORTING = ("shoppers", "kr_vs_kp", "wine_white")
PACKS = {"pack": 16}
"""Sweeps train on one core, without Ray or MLflow, in the packs that two workers would have."""


def write_files(root, name, labels, seed, shuffled, folder):
    """Write a user's three files: so many labels, 30% of the rows to test, and the rest without."""
    path = "letter/letter-recognition.csv" if name == "letter" else f"tables/{name}.csv"
    table = pandas.read_csv(root / path, dtype=str, keep_default_na=False)
    table = table.rename(columns={"Letter": "label"}).sample(frac=1, random_state=seed)
    test, rest = table[: len(table) * 3 // 10], table[len(table) * 3 // 10 :]
    source, pool = rest[:labels], rest[labels:].drop(columns="label")
    if shuffled:
        pool = pool.apply(lambda cells, rng: rng.permutation(cells), rng=np.random.default_rng(0))
    # A class that no label shows is an error for every model alike, and is left out of the test.
    parts = {"source": source, "unlabeled": pool, "test": test[test.label.isin(source.label)]}
    folder.mkdir(exist_ok=True)
    for key, part in parts.items():
        part.to_csv(folder / f"{key}.csv", index=False)
    return {key: str(folder / f"{key}.csv") for key in parts}


def peer(files):
    """The peer has every label in the file, one-hot categories and standardised numbers."""
    plain = files | {"reshape": False, "copies": "keep"}
    data, started = prepare(load_spec({"method": "bl-just", "data": plain})).dataset, time.time()
    known, test = ((data.inputs[split.rows], split.labels) for split in (data.labeled, data.test))
    model = chosen_model(*known)
    found = {"export": 1 - model.score(*test), "seconds": time.time() - started}
    grid = {"C": np.logspace(-2, 2, 5)}
    linear = GridSearchCV(LogisticRegression(max_iter=1000), grid, scoring="neg_log_loss")
    if np.bincount(known[1]).min() >= 5:
        with warnings.catch_warnings(action="ignore"):
            outputs = linear.fit(*known).predict_log_proba(test[0])
        found["calibration"] = calibration_error(outputs, test[1])
    return found


def sweep(files, method, folder):
    shutil.rmtree(folder, ignore_errors=True)
    with configured_torch(1):
        summary = sweep_here(folder, {"method": method, "data": files, "resources": PACKS})
    answers = sweeps.predict(folder, files["test"]).to_pandas()
    others = {**summary.baselines, **summary.simple_models}
    return {
        "export": float((answers.prediction != answers.label).mean()),
        "method": summary.best.test,
        **{name: other.test for name, other in others.items()},
        "members": summary.export.members,
        "calibration": summary.export.metrics["calibration_error"],
        "gain": summary.unlabeled_gain.model_dump(),
        "trials": sum(summary.trials.values()),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda path: Path(path).absolute())
    parser.add_argument("sets", nargs="*", default=[*TUNED_ON, *FOR_REPORTING])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--labels", type=int, nargs="+", default=[100, 300])
    parser.add_argument("--method", default="bl-just")
    parser.add_argument("--shuffled", action="store_true")
    options = resumable_options(parser, "best")

    def runs(name, labels, contender):
        for seed in options.seeds:
            stem = f"{name}-{labels}-{seed}-{contender}" + "-shuffled" * options.shuffled
            if not (path := options.results / f"{stem}.json").exists():
                print(stem, file=sys.stderr, flush=True)
                folder = options.results / stem
                files = write_files(options.data, name, labels, seed, options.shuffled, folder)
                found = (
                    peer(files) if contender == "peer" else sweep(files, contender, folder / "s")
                )
                write_text(path, json.dumps(found))
                shutil.rmtree(folder)
            yield json.loads(path.read_text())

    cases = [(name, labels) for name in options.sets for labels in options.labels]
    if options.shuffled:
        gains = (run["gain"] for case in cases for run in runs(*case, options.method))
        print(Counter(gain["outcome"] for gain in gains))
    elif options.method == "peer":
        for case in cases:
            print(*case, f"{fmean(run['export'] for run in runs(*case, 'peer')):.1%}")
    else:
        report({case: ([*runs(*case, "peer")], [*runs(*case, options.method)]) for case in cases})


def report(cases):
    def mean(runs, key):
        return fmean(run[key] for run in runs)

    print("| Data | Labels | Peer | `supervised` | The method | Export | Ratio | Helped | Trials |")
    for (name, labels), (theirs, ours) in cases.items():
        errors = [
            mean(theirs, "export"),
            *(mean(ours, k) for k in ("supervised", "method", "export")),
        ]
        each = [a["export"] / b["export"] for a, b in zip(ours, theirs, strict=True)]
        cells = [name, labels, *(f"{error:.1%}" for error in errors)]
        cells += [f"{errors[-1] / errors[0]:.2f} ({min(each):.2f} to {max(each):.2f})"]
        cells += [sum(run["gain"]["outcome"] == "better" for run in ours)]
        print("|", " | ".join(map(str, [*cells, round(mean(ours, "trials"))])), "|")
    for title, names in (("All", (*TUNED_ON, *FOR_REPORTING)), ("For reporting", FOR_REPORTING)):
        own = [pair for (name, _), pair in cases.items() if name in names]
        for key in ("export", "method", "supervised") if own else ():
            ratio = geometric_mean(mean(ours, key) / mean(theirs, "export") for theirs, ours in own)
            print(f"{title}: {key} has {ratio:.3f} of the peer's error")
    pairs = [pair for both in cases.values() for pair in zip(*both, strict=True)]
    linear, ours = zip(*(pair for pair in pairs if "calibration" in pair[0]), strict=True)
    print(
        f"Calibration error: {mean(ours, 'calibration'):.3f}, against logistic regression's "
        f"{mean(linear, 'calibration'):.3f}, over {len(ours)} sweeps"
    )


if __name__ == "__main__":
    main()
