"""Builds the data set that trials train on, from the encodings in the store."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from trainables.data.cache import Cache, digest
from trainables.data.dataset import Dataset, Encoded, Split
from trainables.data.mapped import MappedArray
from trainables.encoders.projection import fit_projection, project
from trainables.encoders.store import EncodingStore

_NEIGHBOURS = 5
_FITTED_ROWS, _SEARCHED_ROWS, _ROWS_AT_ONCE = 10_000, 20_000, 512


def encoded_dataset(dataset: Dataset, store: EncodingStore, cache: Cache) -> Dataset:
    """Return the data set with its encoded rows renumbered. The store must hold them all."""
    assert dataset.raw is not None
    rows, source = dataset.used_rows(), store.recipe.source
    keys, fingerprint = dataset.raw.keys[rows], digest(dataset.fingerprint, store.key)

    def renumbered(split: Split) -> Split:
        return replace(split, rows=np.searchsorted(rows, split.rows))

    splits: dict[str, Any] = {"unlabeled": np.searchsorted(rows, dataset.unlabeled)}
    splits |= {s: renumbered(getattr(dataset, s)) for s in ("labeled", "validation", "test")}
    if store.recipe.finetune or dataset.transcribe:
        key = digest(keys.tolist(), store.key)
        entry = cache.get(key) or cache.add(key, lambda e: _write_whole(store, keys[:, 0], e))
        encoded, offsets = Encoded(source), None
        if dataset.kind != "image":
            offsets = np.load(entry / "offsets.npy")
            splits = {name: _shortest_first(s, np.diff(offsets)) for name, s in splits.items()}
    else:
        training = np.union1d(splits["labeled"].rows, splits["unlabeled"])
        entry = cache.get(fingerprint) or cache.add(
            fingerprint, lambda e: _write_features(dataset, store, training, e)
        )
        neighbours = None if dataset.kind == "table" else np.load(entry / "neighbours.npy")
        projection = safetensors.numpy.load_file(entry / "projection.safetensors")
        encoded, offsets = Encoded(source, projection, neighbours), None
    shape, dtype = json.loads((entry / "form.json").read_text())
    inputs, form = MappedArray((entry / "values",), tuple(shape), dtype), dataset.preprocessing
    if dataset.profile == "frames" and offsets is not None:
        form = {**form, **_statistics(inputs, offsets, splits)}
    return replace(
        dataset,
        **splits,
        inputs=inputs,
        preprocessing=form,
        input_shape=tuple(shape),
        offsets=offsets,
        fingerprint=fingerprint,
        raw=None,
        examples=None,
        units=None if dataset.units is None else dataset.units[rows],
        encoded=encoded,
    )


def _statistics(inputs: MappedArray, offsets: NDArray[Any], splits: Any) -> dict[str, list[float]]:
    """Return each feature's mean and scale, over an even sample of the training frames."""
    is_training = np.zeros(len(offsets) - 1, bool)
    is_training[splits["labeled"].rows] = is_training[splits["unlabeled"]] = True
    places = np.flatnonzero(np.repeat(is_training, np.diff(offsets)))
    sample = inputs[places[:: -(-len(places) // _FITTED_ROWS)]].astype(np.float64)
    return {"mean": sample.mean(0).tolist(), "scale": (sample.std(0) + 1e-4).tolist()}


def _shortest_first(split: Any, lengths: NDArray[Any]) -> Any:
    rows = split.rows if isinstance(split, Split) else split
    return split[np.argsort(lengths[rows], kind="stable")]


def _gather(store: EncodingStore, keys: NDArray[Any], path: Path) -> tuple[Any, NDArray[Any]]:
    """Copy the outputs for ``keys`` into a mapped file in order, and return it with the offsets."""
    offsets = np.zeros(len(keys) + 1, np.int64)
    for index, output in store.outputs(keys):
        offsets[index + 1] = len(output)
    offsets = offsets.cumsum()
    values = np.memmap(path, output.dtype, "w+", shape=(offsets[-1], *output.shape[1:]))
    for index, output in store.outputs(keys):
        values[offsets[index] : offsets[index + 1]] = output
    return values, offsets


def _write_whole(store: EncodingStore, keys: NDArray[Any], entry: Path) -> None:
    values, offsets = _gather(store, keys, entry / "values")
    values.flush()
    np.save(entry / "offsets.npy", offsets)
    (entry / "form.json").write_text(json.dumps([values.shape[1:], values.dtype.name]))


def _write_features(
    dataset: Dataset, store: EncodingStore, training: NDArray[Any], entry: Path
) -> None:
    assert dataset.raw is not None
    rows, scratch = dataset.used_rows(), entry / "features"
    keys = dataset.raw.keys[rows]
    features = _gather(store, keys.ravel(), scratch)[0].reshape(*keys.shape, -1)
    sample = training[:: -(-len(training) // _FITTED_ROWS)]
    projection = fit_projection(np.asarray(features[sample]), dataset.kind == "table")
    with (entry / "values").open("wb") as file:
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            block = np.hstack([dataset.inputs[rows[part]], project(features[part], projection)])
            file.write(block.tobytes())
    scratch.unlink()
    safetensors.numpy.save_file(projection, entry / "projection.safetensors")
    (entry / "form.json").write_text(json.dumps([block.shape[1:], "float32"]))
    if dataset.kind != "table":
        values = np.memmap(entry / "values", np.float32, "r").reshape(len(rows), -1)
        np.save(entry / "neighbours.npy", nearest_neighbours(values, training))


def nearest_neighbours(values: NDArray[Any], training: NDArray[Any]) -> NDArray[Any]:
    """Return each training row's nearest other training rows. Held-out rows take no part.

    A large pool is searched in random parts, so that the time grows only as its size.
    """
    found = np.zeros((len(values), min(_NEIGHBOURS, len(training) - 1)), np.int32)
    shuffled = np.random.default_rng(0).permutation(training)
    for rows in np.array_split(shuffled, -(-len(training) // _SEARCHED_ROWS)):
        candidates, count = np.asarray(values[rows]), found.shape[1]
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            similarity = candidates[part] @ candidates.T
            np.fill_diagonal(similarity[:, start:], -np.inf)
            found[rows[part]] = rows[np.argpartition(similarity, -count)[:, -count:]]
    return found
