"""Doubles 5 labels a class by ``suggest`` and at random, and compares the sweeps that follow.

Run ``python -m benchmarks.labelling.suggest DATA [SET...]``. Results stay in ``--results``, so this
can be stopped and run again; empty that folder, but for ``home``, after changing the code.
"""

import argparse
import json
import shutil
import time
from pathlib import Path
from statistics import fmean

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import sweeps
from benchmarks.measure import resumable_options
from sweeps.store.folder import write_text

SETS = {
    "pendigits": "tables/pendigits.csv",
    "cifar10": "cifar10/train.parquet",
    "snips": "snips/train.csv",
    "shoppers": "tables/shoppers.csv",
    "wine_white": "tables/wine_white.csv",
    "kr_vs_kp": "tables/kr_vs_kp.csv",
    "flowers": "flowers/flowers.parquet",
    "banking77": "banking77/train.csv",
}
USUAL = ("kr_vs_kp", "flowers", "banking77")
"""Of `SETS`, only the first three had a part in choosing how ``suggest`` works."""
PER_CLASS, MOST_ROWS = 5, 7000


def divided(path, seed):
    """Return 5 labels a class, a pool with its true labels, and 30% of the rows to test on."""
    if path.suffix == ".csv":
        table = pyarrow.csv.read_csv(path, None, pyarrow.csv.ParseOptions(newlines_in_values=True))
    else:
        table = pyarrow.parquet.read_table(path).replace_schema_metadata()
    rows = np.random.default_rng(0).permutation(len(table))[:MOST_ROWS]
    table = table.take(np.random.default_rng(seed).permutation(rows))
    test, rest = table[: len(table) * 3 // 10], table[len(table) * 3 // 10 :]
    is_first = rest["label"].to_pandas().to_frame().groupby("label").cumcount() < PER_CLASS
    return rest.filter(pa.array(is_first)), rest.filter(pa.array(~is_first)), test


def one_round(path, seed, folder):
    labeled, pool, test = divided(path, seed)
    data = {"source": labeled, "unlabeled": pool.drop_columns("label"), "test": test}
    spec = {"method": "bl-just", "data": data}
    first = sweeps.run(spec, out=folder / "first", quiet=True)
    started = time.time()
    suggested = sweeps.suggest(first, count=len(labeled))["row"].to_numpy() - 1
    found = {"first": first.export.test, "seconds": time.time() - started}
    drawn = np.random.default_rng(seed).permutation(len(pool))[: len(labeled)]
    for name, rows in {"suggest": suggested, "random": drawn}.items():
        changes = {"data.more_labels": pool.take(rows), "search.warm_start": first}
        found[name] = sweeps.run(spec, overrides=changes, out=folder / name, quiet=True).export.test
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda path: Path(path).absolute())
    parser.add_argument("sets", nargs="*", default=USUAL, help=f"of {', '.join(SETS)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = resumable_options(parser, "suggest")

    def runs(name):
        for seed in options.seeds:
            if not (path := options.results / f"{name}-{seed}.json").exists():
                shutil.rmtree(folder := path.with_suffix(""), ignore_errors=True)
                write_text(path, json.dumps(one_round(options.data / SETS[name], seed, folder)))
                shutil.rmtree(folder)
            yield json.loads(path.read_text())

    ratios = []
    print("| Data | 5 labels a class | Doubled at random | Doubled by `suggest` | Ratio |")
    for name in options.sets:
        own = list(runs(name))
        errors = [fmean(run[key] for run in own) for key in ("first", "random", "suggest")]
        each = [run["suggest"] / run["random"] for run in own]
        ratios.append(errors[2] / errors[1])
        spread = f"{ratios[-1]:.2f} ({min(each):.2f} to {max(each):.2f})"
        print(f"| {name} | {' | '.join(f'{e:.1%}' for e in errors)} | {spread} |", flush=True)
    print(f"The mean of the ratios is {fmean(ratios):.2f}")


if __name__ == "__main__":
    main()
