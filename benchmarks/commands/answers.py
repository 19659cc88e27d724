"""Times the answers that need no data, and ``predict`` beside a bare forward pass.

``python -m benchmarks.commands.answers DATA``, where DATA holds the public sets of docs/data.md.
"""

import argparse
import os
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import torch

import sweeps
from sweeps.spec.loading import load_spec
from sweeps.spec.preparing import prepare
from tests.helpers.sweeps import semisweep
from trainables.process import configured_torch
from trainables.serving.predictor import Predictor
from trainables.tasks.loader import BatchLoader

EXIT_CODES = {"--help": 0, "run digits-bl-just --set params.alfa=1": 2}
SETS = {
    "letter": {"source": "letter/letter-recognition.csv", "target": "Letter"},
    "Fashion-MNIST": {"source": "fashion_mnist/test.parquet"},
    "FSDD": {"source": "fsdd/fsdd.parquet", "target": "text"},
}
MODELS = {"letter": "mlp", "Fashion-MNIST": "cnn", "FSDD": "conformer"}


def median_seconds(*calls, repeats=5):
    """Time the calls in turn, so that all meet the same noise. The first round warms up."""
    times = [[] for _ in calls]
    for _ in range(repeats + 1):
        for call, own in zip(calls, times, strict=True):
            time.sleep(0.05)  # until the last call's threads have stopped spinning
            started = time.perf_counter()
            call()
            own.append(time.perf_counter() - started)
    return [statistics.median(own[1:]) for own in times]


def answer(line):
    found = semisweep(*line.split())
    assert found.returncode == EXIT_CODES[line], found.stderr


def bare_pass(network, dataset, size):
    """Make a bare pass, on our kernels, over batches that are already scaled and padded."""
    offsets = dataset.offsets
    rows = np.arange(len(dataset.inputs)) if offsets is None else np.argsort(np.diff(offsets))
    loader = BatchLoader(dataset.inputs, offsets, dataset.preprocessing, torch.device("cpu"))
    batches = [loader.batch(rows[i : i + size], torch.float32) for i in range(0, len(rows), size)]

    @torch.inference_mode()
    @configured_torch(None)
    def run():
        return [network(batch.inputs, batch.lengths) for batch in batches]

    return run


def predictions(root, name, data):
    spec = {"method": "supervised", "data": data | {"labeled": 100}, "params": {"epochs": 1}}
    spec["model"] = {"name": MODELS[name]}
    export = sweeps.train(spec, out=root / name, quiet=True).folder
    dataset, predictor = prepare(load_spec(spec)).dataset, Predictor(export / "model/data")
    inputs, out = dataset.inputs[np.arange(len(dataset.inputs))], root / "out.parquet"
    decoded, whole, *bare = median_seconds(
        lambda: predictor.run(inputs, dataset.offsets),
        lambda: sweeps.predict(export, data["source"], out=out),
        *(
            bare_pass(predictor.members["network"].network, dataset, size)
            for size in (64, 256, 2048)
        ),
        repeats=3,
    )
    cells = [f"{seconds:.3f} ({seconds / min(bare):.2f}x)" for seconds in (decoded, whole)]
    rows = pyarrow.parquet.read_metadata(out).num_rows
    print(f"| {name} | {rows:,} | {min(bare):.3f} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    public = parser.parse_args().data.absolute()
    sets = {name: data | {"source": public / data["source"]} for name, data in SETS.items()}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SEMISWEEP_HOME"], root = scratch, Path(scratch)
        for line in EXIT_CODES:
            print(f"`{line}` takes {median_seconds(partial(answer, line))[0]:.2f} s.")
        letters = pyarrow.csv.read_csv(sets["letter"]["source"])
        pyarrow.parquet.write_table(pyarrow.concat_tables([letters] * 25), root / "many.parquet")
        sets["letter, 25 times over"] = sets["letter"] | {"source": root / "many.parquet"}
        print("\n| Data | Rows | Bare pass, s | On decoded inputs | File to file |")
        print("| --- | --- | --- | --- | --- |")
        for name, data in sets.items():
            predictions(root, name, data)


if __name__ == "__main__":
    main()
