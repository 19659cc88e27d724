"""Reads, splits and encodes the data that a spec names."""

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainables.data.cells import as_text
from trainables.data.dataset import Dataset, Split
from trainables.data.features import encode_tables
from trainables.data.files import read_sheet
from trainables.data.labels import read_classes
from trainables.data.settings import DataSettings
from trainables.data.sheet import Sheet
from trainables.data.splits import Splits, split_rows
from trainables.errors import InputError, choices, shown

Locate = Callable[[int], str]
_USUAL_TARGETS = ("label", "target", "class")


def load_dataset(settings: DataSettings) -> Dataset:
    locations = settings.locations()
    for key, location in locations.items():
        if key != "source" and list(locations.values()).count(location) > 1:
            raise InputError(f"data.{key}: {location} is named twice, but splits can't share rows.")
    sheets = {key: read_sheet(location) for key, location in locations.items()}
    ordered = list(sheets.values())
    starts = np.cumsum([0, *map(len, ordered)])
    rows_of = {key: np.arange(starts[i], starts[i + 1]) for i, key in enumerate(sheets)}

    def locate(row: int) -> str:
        index = np.searchsorted(starts, row, side="right") - 1
        return ordered[index].locate(row - starts[index])

    target = _target(sheets["source"], settings)
    labels, classes = read_classes(_column(sheets, target, "data.target"), settings, locate)
    groups = _groups(sheets, settings, labels, locate)
    splits = split_rows(settings, rows_of, labels, groups, locate)
    _check_classes(settings, splits, labels, classes, locate)

    reserved = {target, sheets["source"].find(settings.group or target) or target}
    inputs, columns, notes = encode_tables(ordered, settings, reserved, splits.training)

    def split(rows: NDArray[Any]) -> Split:
        return Split(rows, labels[rows], None if groups is None else groups[rows])

    scored = [split(rows) for rows in (splits.labeled, splits.validation, splits.test)]
    digest = hashlib.sha256(json.dumps(classes).encode())
    for array in (inputs, splits.unlabeled, *(a for s in scored for a in (s.rows, s.labels))):
        digest.update(np.ascontiguousarray(array).data)
    return Dataset(
        kind="table",
        inputs=inputs,
        input_shape=inputs.shape[1:],
        labeled=scored[0],
        unlabeled=splits.unlabeled,
        validation=scored[1],
        test=scored[2],
        classes=tuple(classes),
        preprocessing={"target": target, "columns": columns},
        fingerprint=digest.hexdigest()[:32],
        notes=(*notes, *_repeats(inputs, splits)),
    )


def _target(sheet: Sheet, settings: DataSettings) -> str:
    if settings.target is not None:
        return sheet.require(settings.target, "data.target")
    found = [name for name in map(sheet.find, _USUAL_TARGETS) if name]
    if len(found) != 1:
        raise InputError(
            f"data.target: is required to say which column of {sheet.name} holds the labels. "
            + choices("label", sheet.table.column_names)
        )
    return found[0]


def _column(sheets: Mapping[str, Sheet], name: str, wanted_by: str) -> pa.ChunkedArray:
    """One column of every sheet as text. An unlabelled file's target is never read."""
    chunks = []
    for key, sheet in sheets.items():
        if key == "unlabeled" and (wanted_by == "data.target" or not sheet.find(name)):
            chunks.append(pa.nulls(len(sheet), pa.string()))
        else:
            chunks += as_text(sheet.table[sheet.require(name, wanted_by)]).chunks
    return pa.chunked_array(chunks, pa.string())


def _groups(
    sheets: Mapping[str, Sheet], settings: DataSettings, labels: NDArray[Any], locate: Locate
) -> NDArray[Any] | None:
    if settings.group is None:
        return None
    names = pc.utf8_lower(_column(sheets, settings.group, "data.group")).combine_chunks()
    groups: NDArray[Any] = names.dictionary_encode().indices.fill_null(-1).to_numpy()
    lacking = np.flatnonzero((groups < 0) & (labels >= 0))
    if len(lacking):
        raise InputError(
            f"{locate(lacking[0])}: the group column {shown(settings.group)} is empty."
        )
    return groups


def _check_classes(
    settings: DataSettings, splits: Splits, labels: NDArray[Any], classes: list[str], locate: Locate
) -> None:
    if len(classes) < 2:
        raise InputError(f"{settings.source}: every label is {shown(classes[0])}; two are needed.")
    counts = np.bincount(labels[labels >= 0])
    trained = np.isin(np.arange(len(classes)), labels[splits.labeled])
    for number in np.flatnonzero((counts < 3) | ~trained):
        problem = (
            f"has only {counts[number]} labelled row(s), and needs 3 to be trained and scored"
            if counts[number] < 3
            else "is held out whole, so no row of it is left to train on"
        )
        raise InputError(
            f"{locate(int(np.argmax(labels == number)))}: the class {shown(classes[number])} "
            f"{problem}. Label more of it, mend its spelling or remove it."
        )


def _repeats(inputs: NDArray[Any], splits: Splits) -> list[str]:
    trained = {row.tobytes() for row in inputs[splits.labeled]}
    count = sum(row.tobytes() in trained for row in inputs[splits.test])
    if not count:
        return []
    return [
        f"{count:,} of {len(splits.test):,} test rows repeat a labelled training row. If they "
        "are copies, they flatter the test score."
    ]
