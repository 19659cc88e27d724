"""Caches an encoded table together with its splits, because the encoding depends on them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.feather
from numpy.typing import NDArray

from trainables.data.dataset import Dataset, Split
from trainables.data.reading import Reading

_SPLITS = ("labeled", "validation", "test")


def save_table(dataset: Dataset, entry: Path) -> None:
    np.save(entry / "inputs.npy", np.asarray(dataset.inputs))
    arrays = {"unlabeled": dataset.unlabeled}
    if dataset.units is not None:
        arrays["units"] = dataset.units
    for name in _SPLITS:
        parts = vars(getattr(dataset, name)).items()
        arrays |= {f"{name} {part}": array for part, array in parts if array is not None}
    np.savez(entry / "splits.npz", allow_pickle=False, **arrays)
    pyarrow.feather.write_feather(dataset.examples, entry / "examples.arrow", "uncompressed")
    names = ("classes", "preprocessing", "fingerprint", "notes", "warnings", "refit")
    plain = {name: getattr(dataset, name) for name in names}
    (entry / "table.json").write_text(json.dumps(plain | {"reading": dataset.reading.model_dump()}))


def open_table(entry: Path) -> Dataset:
    plain = json.loads((entry / "table.json").read_text())
    inputs = _mapped(inputs_file := entry / "inputs.npy")
    with np.load(entry / "splits.npz") as archive:
        arrays = dict(archive)
    labeled, validation, test = (
        Split(arrays[f"{name} rows"], arrays[f"{name} labels"], arrays.get(f"{name} groups"))
        for name in _SPLITS
    )
    return Dataset(
        kind="table",
        inputs=inputs,
        input_shape=inputs.shape[1:],
        labeled=labeled,
        unlabeled=arrays["unlabeled"],
        validation=validation,
        test=test,
        classes=tuple(plain["classes"]),
        preprocessing=plain["preprocessing"],
        fingerprint=plain["fingerprint"],
        notes=tuple(plain["notes"]),
        warnings=tuple(plain["warnings"]),
        reading=Reading(**plain["reading"]),
        refit=plain["refit"],
        units=arrays.get("units"),
        examples=pyarrow.feather.read_table(entry / "examples.arrow", memory_map=True),
        inputs_file=inputs_file,
    )


@dataclass(frozen=True)
class InputsByPath:
    """This pickles as the path of a table's inputs, and unpickles as the mapped array."""

    path: Path

    def __reduce__(self) -> tuple[Any, ...]:
        return _mapped, (self.path,)


def _mapped(path: Path) -> NDArray[Any]:
    return np.asarray(np.load(path, mmap_mode="r"))
