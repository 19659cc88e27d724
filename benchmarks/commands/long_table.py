"""Measures memory on a long CSV with few labels: ``python -m benchmarks.commands.long_table``.

Each command starts with an empty cache. ``predict`` uses the model that ``run`` made.
"""

import argparse
import json
import resource
import shutil
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.commands.data import apart
from benchmarks.commands.sizes import SWEEP
from benchmarks.measure import timed
from tests.helpers.sweeps import COMMAND

LABELS = 400
KINDS, LAYOUTS = ("numbers", "mixed"), ("one-file", "two-files")
COMMANDS = ("check", "run", "predict")


def columns(kind, count, rng):
    """Make 12 measures, or else 6 with gaps, an id, a date, a price and 3 categories."""
    measures = rng.normal(size=(12, count)).round(4)
    made = {f"measure {i}": values for i, values in enumerate(measures)}
    if kind == "mixed":
        made = {k: pa.array(made[k], mask=rng.random(count) < 0.05) for k in list(made)[:6]}
        made["order_id"] = np.char.add("A", rng.permutation(count).astype(str))
        made["placed"] = np.datetime64("2020-01-01") + rng.integers(2000, size=count)
        made["price"] = np.char.add("$", rng.lognormal(5, 1.5, count).round(2).astype(str))
        for size in (3, 8, 40):
            names = pa.array([f"Kind {k}" for k in range(size)])
            made[f"choice {size}"] = names.take(rng.integers(size, size=count))
    labels = pa.array(["kept", "late", "lost", "returned"]).take(measures[:4].argmax(0))
    return made | {"label": pa.array(np.asarray(labels), mask=np.arange(count) >= LABELS)}


def write(folder, kind, layout, rows):
    """Write the data and its spec, and return the file that has the unlabelled rows."""
    table = pa.table(columns(kind, LABELS + rows, np.random.default_rng(0)))
    parts = {"source": table}
    if layout == "two-files":
        parts = {"source": table[:LABELS], "unlabeled": table[LABELS:].drop_columns("label")}
    data = {key: str(folder / f"{key}.csv") for key in parts}
    for key, part in parts.items():
        pyarrow.csv.write_csv(part, data[key], pyarrow.csv.WriteOptions(quoting_style="none"))
    (folder / "spec.yaml").write_text(json.dumps(SWEEP | {"data": data}))
    return Path(data.get("unlabeled", data["source"]))


def measured(arguments, folder):
    """Return `timed`'s figures, and the largest process's exact peak in GB."""
    seconds, total = timed([*COMMAND, *arguments], folder, {"SEMISWEEP_HOME": str(folder / "home")})
    return seconds, total, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9


def measure(folder, pool, commands):
    spec, cache, encoded = folder / "spec.yaml", folder / "home/cache", 0
    for name in commands:
        shutil.rmtree(cache, ignore_errors=True)
        model = next(folder.glob("home/sweeps/*/best"), None)
        given = [model, pool, "--out=predictions.parquet"] if name == "predict" else [spec]
        seconds, total, peak = apart(measured, [name, *given], folder)
        encoded = sum(path.stat().st_size for path in cache.glob("*/inputs.npy")) or encoded
        sizes = pool.stat().st_size / 1e9, encoded / 1e9, peak, max(total, peak)
        yield [f"`{name}`", *(f"{size:.2f}" for size in sizes), f"{seconds:.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=LAYOUTS)
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=["check"])
    asked = parser.parse_args()
    needed = {*asked.commands, *["run"] * ("predict" in asked.commands)}
    heads = ["CSV, GB", "Encoded, GB", "Largest process, GB", "All processes, GB", "Seconds"]
    print(f"| Table | Command | {' | '.join(heads)} |\n|{' --- |' * (len(heads) + 2)}")
    for kind, layout in product(asked.kinds, asked.layouts):
        with tempfile.TemporaryDirectory() as scratch:
            pool = apart(write, Path(scratch), kind, layout, asked.rows)
            for cells in measure(Path(scratch), pool, [c for c in COMMANDS if c in needed]):
                print(f"| {kind}, {layout} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
