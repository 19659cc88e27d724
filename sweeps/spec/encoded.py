"""Gives the data set that a model trains on, encoding in this process whatever is still missing."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from sweeps.spec.preparing import Prepared, open_cache
from trainables.data.cache import Cache, digest
from trainables.data.dataset import Dataset, Split
from trainables.encoders.datasets import encoded_dataset
from trainables.encoders.store import EncodingStore
from trainables.encoders.zero_shot import ZeroShotStore

_SPLITS, _SAMPLED = ("labeled", "validation", "test"), 8


def store_of(prepared: Prepared, encoder: str) -> EncodingStore:
    return EncodingStore(prepared.dataset, prepared.encoders[encoder], open_cache())


def zero_shot_store(prepared: Prepared, encoder: str) -> ZeroShotStore | None:
    """Return the store of the encoder's own transcripts, if it is to compete as a baseline."""
    dataset, source = prepared.dataset, prepared.encoders[encoder]
    if dataset.transcribe and prepared.spec.search.baselines and source.transcribes:
        return ZeroShotStore(dataset, source, open_cache())
    return None


def stores_of(prepared: Prepared, encoder: str) -> list[EncodingStore]:
    return [*filter(None, (store_of(prepared, encoder), zero_shot_store(prepared, encoder)))]


def fill(store: EncodingStore, cache: Cache) -> float:
    """Encode what is missing, and return the seconds that took once the encoder was loaded."""
    total, pieces = store.missing()
    if not total:
        return 0.0
    from trainables.packs.batch import default_device
    from trainables.process import borrowed_torch

    with borrowed_torch(None):
        encode, name = store.recipe.start(default_device()), store.recipe.source.name
        title = f"{store.action} {total:,} inputs with {name}, in pieces"
        started = time.perf_counter()
        for piece in cache.track(pieces, math.ceil(total / store.piece_size), title):
            store.add(piece.keys, encode(piece.items))
    return time.perf_counter() - started


def dataset_for(prepared: Prepared, model: Mapping[str, Any], quiet: bool = True) -> Dataset:
    if not prepared.encoders:
        return prepared.dataset
    store, cache = store_of(prepared, model["encoder"]), open_cache(quiet)
    fill(store, cache)
    return encoded_dataset(prepared.dataset, store, cache)


def time_encoding(prepared: Prepared, encoder: str, threads: int) -> tuple[int, float]:
    """Return how many inputs are still to be encoded, and the seconds that one worker would take.

    One piece is encoded to find out, and is kept.
    """
    from trainables.packs.batch import default_device
    from trainables.process import borrowed_torch

    store = store_of(prepared, encoder)
    total, pieces = store.missing()
    if not total:
        return 0, 0.0
    with borrowed_torch(threads):
        encode, piece = store.recipe.start(default_device()), next(pieces)
        encode(piece.items[:2])
        started = time.perf_counter()
        store.add(piece.keys, encode(piece.items))
    return total, (time.perf_counter() - started) * total / len(piece.keys)


def dataset_to_time(prepared: Prepared, model: Mapping[str, Any]) -> Dataset:
    """Return a data set that is as slow to train on as the real one, from a few of its inputs."""
    whole = prepared.dataset
    if not prepared.encoders or not store_of(prepared, model["encoder"]).missing()[0]:
        return dataset_for(prepared, model)
    splits = {name: getattr(whole, name) for name in _SPLITS}
    few: dict[str, Any] = {
        n: Split(s.rows[:_SAMPLED], s.labels[:_SAMPLED]) for n, s in splits.items()
    }
    few |= {"unlabeled": whole.unlabeled[:_SAMPLED], "fingerprint": digest(whole.fingerprint)}
    sample = dataset_for(replace(prepared, dataset=replace(whole, **few)), model)
    repeated: dict[str, Any] = {
        name: Split(np.resize(getattr(sample, name).rows, len(split)), split.labels)
        for name, split in splits.items()
    }
    return replace(sample, unlabeled=np.resize(sample.unlabeled, len(whole.unlabeled)), **repeated)
