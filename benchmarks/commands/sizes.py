"""Times each command and its Python call on made-up data, small and ten times larger.

``python -m benchmarks.commands.sizes [--kinds table ...] [--commands check predict ...]``. Each way
starts with an empty cache, so ``init`` includes decoding the data.
"""

import argparse
import contextlib
import io
import json
import os
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from PIL import Image

import sweeps
from benchmarks.measure import timed
from tests.helpers.samples import encoded, pictures, say
from tests.helpers.sweeps import COMMAND, QUICK

SWEEP = {
    "name": "timed",
    "method": "bl-just",
    "params": {"epochs": 2, "n1": 2, "n2": 5, "n3": 2},
    "search": QUICK["search"] | {"trials": 2},
}


def table(folder, count, rng):
    """Write orders with an id, a date, prices, 12 measures and 4 categories, 5% of them empty."""
    measures, prices = rng.normal(size=(12, count)).round(4), rng.lognormal(5, 1.5, count)
    columns = {
        "placed": np.datetime64("2020-01-01") + rng.integers(2000, size=count),
        "price": [f"${price:,.2f}" for price in prices],
        **{f"measure {i}": values for i, values in enumerate(measures)},
        **{f"choice {n}": [f"Kind {k}" for k in rng.integers(n, size=count)] for n in (3, 8, 40)},
        "town": [f"Town {k}" for k in rng.zipf(1.5, count)],
    }
    columns = {k: pa.array(v, mask=rng.random(count) < 0.05) for k, v in columns.items()}
    labels = np.array(["kept", "late", "lost", "returned"])[measures[:4].argmax(0)]
    columns |= {"order_id": np.arange(count), "label": labels}
    pyarrow.csv.write_csv(pa.table(columns), folder / "orders.csv")
    return folder / "orders.csv"


def images(folder, count, rng):
    """Write colour JPEGs of 100 to 200 pixels a side, in a folder for each class."""
    for index, (name, pixels) in enumerate(pictures(count, 48)):
        tinted = Image.fromarray((pixels[..., None] * rng.uniform(0.5, 1, 3)).astype(np.uint8))
        (folder / "photos" / name).mkdir(parents=True, exist_ok=True)
        tinted.resize(rng.integers(100, 200, 2).tolist()).save(
            folder / f"photos/{name}/{index}.jpg"
        )
    return folder / "photos"


def audio(folder, count, rng):
    """Write a manifest of one-second WAVs at 22 kHz, with transcripts that seldom repeat."""
    with (folder / "clips.jsonl").open("w") as manifest:
        for index in range(count):
            text = " ".join("".join(rng.choice(list("abc"), rng.integers(2, 5))) for _ in range(2))
            (folder / f"{index}.wav").write_bytes(encoded(say(text, 0.14, 22_050), 22_050))
            print(json.dumps({"audio_filepath": f"{index}.wav", "text": text}), file=manifest)
    return folder / "clips.jsonl"


KINDS = {
    "table": (table, 20_000, "rows"),
    "images": (images, 500, "JPEGs"),
    "audio": (audio, 200, "WAVs"),
}


def steps(source, home):
    """List each command's arguments and options, in an order in which they can run."""
    spec, model = home / "spec.yaml", home / "model"
    return {
        "init": ([source], {}),
        "check": ([spec], {}),
        "run": ([spec], {}),
        "resume": (["timed"], {"trials": 3}),
        "list": ([], {}),
        "status": (["timed"], {}),
        "logs": (["timed"], {}),
        "report": (["timed"], {}),
        "export": (["timed"], {"out": model}),
        "train": ([model], {"out": home / "again"}),
        "predict": ([model, source], {"out": home / "predictions.csv"}),
        "delete": (["timed"], {}),
    }


def as_command(home, name, arguments, options):
    flags = [f"--{key}={value}" for key, value in options.items()] + ["-y"] * (name == "delete")
    return timed([*COMMAND, name, *arguments, *flags], home)[0]


def as_call(home, name, arguments, options):
    call, started = getattr(sweeps, "list_sweeps" if name == "list" else name), time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        answer = call(*arguments, **options)
        if name == "logs":
            list(answer)
    return time.perf_counter() - started


def walk(way, source, wanted):
    """Time each wanted command. Those that it needs are run too."""
    needed = set(wanted)
    if needed & {"train", "predict"}:
        needed.add("export")
    if needed - {"init", "check"}:
        needed.add("run")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SEMISWEEP_HOME"], home = scratch, Path(scratch)
        data = {"source": str(source), "labeled": 60}
        model = {"name": {".csv": "mlp", ".jsonl": "conformer"}.get(source.suffix, "cnn")}
        (home / "spec.yaml").write_text(json.dumps(SWEEP | {"data": data, "model": model}))
        return {k: way(home, k, *step) for k, step in steps(source, home).items() if k in needed}


def main():
    names = list(steps(None, Path()))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--commands", nargs="+", choices=names, default=names)
    asked, heads, cells = parser.parse_args(), [], defaultdict(list)
    for make, small, noun in map(KINDS.get, asked.kinds):
        for count in (small, 10 * small):
            with tempfile.TemporaryDirectory() as folder:
                source = make(Path(folder), count, np.random.default_rng(0))
                if not heads:
                    walk(as_call, source, set(asked.commands) - {"resume"})  # for the imports
                both = [walk(way, source, asked.commands) for way in (as_command, as_call)]
            heads.append(f"{count:,} {noun}")
            for name in asked.commands:
                cells[name].append(" / ".join(f"{seconds[name]:.2f}" for seconds in both))
    print(f"| Seconds: command / call | {' | '.join(heads)} |\n|{' --- |' * (len(heads) + 1)}")
    for name, row in cells.items():
        print(f"| `{name}` | {' | '.join(row)} |")


if __name__ == "__main__":
    main()
