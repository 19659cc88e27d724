"""Times encoding against a plain batched loop: ``python -m benchmarks.encoders.speed DATA``.

Both sides go from files' bytes, or texts, to features, in one process with all cores. The error is
that of logistic regression with 5 labels a class on the same sample, as a mean over 20 draws.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from benchmarks.encoders.sets import spec_of
from benchmarks.peers.frozen import plain_loop
from sweeps.spec.encoded import store_of
from sweeps.spec.loading import load_spec
from sweeps.spec.preparing import prepare
from trainables.encoders.base import quiet_transformers
from trainables.encoders.store import PieceEncoder
from trainables.process import borrowed_torch

SAMPLES = {"flowers": 256, "cifar10": 256, "snips": 700, "banking77": 3080, "fsdd": 160}


def error(features, labels):
    features, errors = normalize(features - features.mean(0)), []
    for rng in map(np.random.default_rng, range(20)):
        order = rng.permutation(len(labels))
        known = np.concatenate([order[labels[order] == each][:5] for each in np.unique(labels)])
        model, rest = (
            LogisticRegression(C=30).fit(features[known], labels[known]),
            np.setdiff1d(order, known),
        )
        errors.append(1 - model.score(features[rest], labels[rest]))
    return np.mean(errors)


def timed(encode, items):
    encode(items[:4])
    started = time.perf_counter()
    features = encode(items)
    return len(items) / (time.perf_counter() - started), features


def measure(root, name):
    prepared = prepare(load_spec(spec_of(root, name)))
    data, store = prepared.dataset, store_of(prepared, prepared.spec.model["encoder"])
    chosen = np.sort(np.random.default_rng(0).permutation(len(data.test))[: SAMPLES[name]])
    items, labels = list(data.raw.read(data.test.rows[chosen])), data.test.labels[chosen]
    order = np.random.default_rng(1).permutation(len(items))
    items, labels = [items[index] for index in order], labels[order]
    with borrowed_torch(None):
        encoder, size = PieceEncoder(store.recipe, torch.device("cpu")), store.piece_size

        def in_pieces(items):
            pieces = (items[start : start + size] for start in range(0, len(items), size))
            return np.concatenate([row for piece in pieces for row in encoder(piece)])

        ours, features = timed(in_pieces, items)
    cells = [name, f"{ours:,.0f}", f"{error(features, labels):.1%}"]
    for dtype in (torch.float32, torch.bfloat16):
        with quiet_transformers():
            loop = plain_loop(store.recipe.source.path, data.kind, dtype)
        theirs, features = timed(loop, [getattr(item, "content", item) for item in items])
        cells += [f"{ours / theirs:.1f}x", f"{error(features, labels):.1%}"]
    return cells


if __name__ == "__main__":
    print(
        "| Data | A second | Error | Against float32 | Its error | Against bfloat16 | Its error |"
    )
    for name in sys.argv[2:] or SAMPLES:
        print(f"| {' | '.join(measure(Path(sys.argv[1]).absolute(), name))} |", flush=True)
