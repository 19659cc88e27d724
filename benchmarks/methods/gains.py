"""Measures what unlabelled data gains: ``python -m benchmarks.methods.gains DATA [SET...]``.

Each figure is a whole sweep of default spaces, on data seeds 0, 1 and 2. The defaults were chosen
on the validation rows of seeds from 100 up. Sweeps stay in ``--results``, so this can be stopped
and run again; empty that folder after changing the code.
"""

import argparse
import json
import sys
import time
from pathlib import Path
from statistics import fmean

import sweeps
from benchmarks.measure import ROOT, resumable_options
from benchmarks.peers.tabular import PEERS, tuned_test_error
from benchmarks.search.tables import SETS
from sweeps.spec.loading import load_spec
from sweeps.spec.preparing import prepare
from sweeps.store.folder import write_text

BASELINE = "supervised"
FILES = {
    "digits": {},
    "letter": {"data.source": SETS["letter"]["source"]},
    "fashion-mnist": {
        "data.source": "fashion_mnist/train.parquet",
        "data.test": "fashion_mnist/test.parquet",
    },
    "fsdd": {"data.source": "fsdd/fsdd.parquet"},
}
CONTENDERS = {
    "bl-just": {},
    "meta-semi": {"method": "meta-semi"},
    "fixmatch": {"method": "fixmatch"},
    "pretrain-finetune": {"method": "pretrain-finetune"},
    "bl-just without exploring": {"params.n1": 0},
    "bl-just without fine-tuning": {"params.n3": 0, "params.tau": 1e-4},
    "bl-just with infonce": {"params.unsupervised_loss": "infonce"},
    "meta-semi with every weight 1": {"method": "benchmarks.methods.ablations:EveryWeightOne"},
    "supervised with mixup": {"method": "benchmarks.methods.ablations:SupervisedMixUp"},
}
ENTERED = {
    "digits": list(CONTENDERS),
    "letter": ["bl-just", "meta-semi", *PEERS],
    "fashion-mnist": ["bl-just", "meta-semi"],
    "fsdd": ["bl-just", "pretrain-finetune"],
}
"""The first sweep of a set tunes its baseline too, and the others are compared with that one."""


def contend(root, name, contender, seed, folder):
    spec = {"method": "bl-just", "data": SETS[name]} if name in SETS else f"{name}-bl-just"
    changes = {key: str(root / file) for key, file in FILES[name].items()} | {"data.seed": seed}
    if contender in PEERS:
        prepared, started = prepare(load_spec(spec, changes)), time.perf_counter()
        error = tuned_test_error(contender, prepared.dataset, prepared.spec.search.trials)
        return {contender: error, "seconds": time.perf_counter() - started}
    changes |= CONTENDERS[contender] | {"python_path": [str(ROOT)], "search.simple_models": False}
    if contender != ENTERED[name][0]:
        changes["search.baselines"] = []
    if (folder / "spec.yaml").exists():
        summary = sweeps.resume(folder, quiet=True)
    else:
        summary = sweeps.run(spec, overrides=changes, out=folder, quiet=True)
    assert summary.labels["validation"] <= 2 * summary.labels["training"], summary.labels
    errors = {other: winner.test for other, winner in summary.baselines.items()}
    return errors | {contender: summary.best.test, "seconds": summary.seconds}


def row(name, contender, runs, baselines):
    errors = [run[contender] for run in runs]
    cuts = [1 - error / run[BASELINE] for error, run in zip(errors, baselines, strict=True)]
    cells = [name, contender, f"{fmean(errors):.1%}", "", "", ""]
    if contender != BASELINE:
        each, longest = ", ".join(f"{cut:.0%}" for cut in cuts), max(r["seconds"] for r in runs)
        cells[3:] = f"{fmean(cuts):.1%}", each, f"{longest:.0f}"
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda path: Path(path).absolute())
    parser.add_argument("sets", nargs="*", help=f"of {', '.join(ENTERED)}; by default all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--only", nargs="*", help="contenders besides bl-just; by default all")
    options = resumable_options(parser, "gains")

    def result(name, contender, seed):
        folder = options.results / f"{name}-{contender}-{seed}".replace(" ", "-")
        if not (path := folder.with_suffix(".json")).exists():
            print(f"{name}, {contender}, seed {seed}", file=sys.stderr, flush=True)
            write_text(path, json.dumps(contend(options.data, name, contender, seed, folder)))
        return json.loads(path.read_text())

    print("| Data | Contender | Test error | Cut | By seed | Longest sweep, s |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name in options.sets or ENTERED:
        first, *others = ENTERED[name]
        baselines = [result(name, first, seed) for seed in options.seeds]
        wanted = [other for other in others if options.only is None or other in options.only]
        for contender in (BASELINE, first, *wanted):
            source = first if contender == BASELINE else contender
            runs = [result(name, source, seed) for seed in options.seeds]
            print(row(name, contender, runs, baselines), flush=True)


if __name__ == "__main__":
    main()
