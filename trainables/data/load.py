"""Reads, splits and encodes the data that a spec names."""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainables.data import transcripts
from trainables.data.cache import Cache, digest
from trainables.data.dataset import Dataset, Split
from trainables.data.decoding import decode_sheets
from trainables.data.features import encode_tables
from trainables.data.labels import NO_CLASS, check_classes, read_classes
from trainables.data.rows import Rows
from trainables.data.saved_tables import open_table, save_table
from trainables.data.settings import DIGITS, DataSettings
from trainables.data.sources import read_sheet, reading, require_file
from trainables.data.splits import Splits, split_rows
from trainables.errors import InputError, shown

Stride = Callable[[tuple[int, ...]], float]
"""This maps the shape of a frame to the model's number of input frames per output frame."""


@dataclass(frozen=True)
class Outline:
    """An outline holds what is known about the data before any input is encoded or decoded."""

    rows: Rows
    labels: NDArray[Any]
    """This holds each row's class index or transcript."""
    classes: list[str]
    groups: NDArray[Any] | None
    splits: Splits
    transcribe: bool


def load_dataset(settings: DataSettings, cache: Cache, stride: Stride = lambda _: 1) -> Dataset:
    _refuse_overlap(settings.locations())
    contents = _contents(settings, cache)
    if contents and (entry := cache.get(_table_key(contents, settings))):
        return open_table(entry)
    dataset = _build(read_outline(settings), settings, cache, stride)
    if not contents or dataset.kind != "table":
        return dataset
    # Stored specs and exports hold the settled settings, so those must find the same entry.
    key = _table_key(contents, resolved_settings(settings, dataset))
    entry = cache.get(key) or cache.add(key, lambda entry: save_table(dataset, entry))
    cache.alias(_table_key(contents, settings), key)
    return open_table(entry)


def resolved_settings(settings: DataSettings, dataset: Dataset) -> DataSettings:
    """Return equivalent settings with the inferred target and validation size filled in."""
    validation = settings.validation or len(dataset.validation)
    return settings.model_copy(
        update={"target": dataset.preprocessing["target"], "validation": validation}
    )


def _refuse_overlap(located: list[tuple[str, str]]) -> None:
    """Refuse equal or nested locations, which would put the same rows in two splits."""
    real = [(key, place if "://" in place else os.path.realpath(place)) for key, place in located]
    for (key, inner), (other, outer) in permutations(real, 2):
        is_pool = key == "unlabeled" and inner.rpartition("/")[2].lower() in NO_CLASS
        if inner == outer or (inner.startswith(f"{outer.rstrip('/')}/") and not is_pool):
            raise InputError(
                f"data.{key}: {inner} is part of data.{other} too, but splits can't share rows."
            )


def _contents(settings: DataSettings, cache: Cache) -> list[list[str]] | None:
    """Return each file's spec key, suffix and hash, or None for folders and the built-in digits."""
    located = settings.locations()
    if any(place == DIGITS for _, place in located):
        return None
    files = [require_file(place) for _, place in located]
    if any(file.is_folder for file in files):
        return None
    contents = []
    for (key, place), file in zip(located, files, strict=True):
        with reading(place):
            contents.append([key, file.suffix, cache.content_key([file])])
    return contents


def _table_key(contents: list[list[str]], settings: DataSettings) -> str:
    return digest(contents, settings.model_dump(exclude={key for key, *_ in contents}))


def read_outline(settings: DataSettings) -> Outline:
    located = settings.locations()
    sheets = [(key, read_sheet(place, settings, key != "unlabeled")) for key, place in located]
    rows = Rows(sheets, settings)
    kind, cells = rows.sheets[0].kind, rows.targets()
    if settings.task == "transcribe" and kind != "audio":
        raise InputError(f"data.task: only audio can be transcribed, and this is {kind} data.")
    transcribe = settings.task == "transcribe" or (
        not settings.task
        and kind == "audio"
        and transcripts.looks_like_transcripts(rows.target, cells)
    )
    if transcribe:
        labels = transcripts.read_transcripts(cells, settings.no_label or ())
        strata = np.where(labels == "", -1, 0)
    else:
        labels, classes = read_classes(cells, settings, rows.locate)
        strata = labels
    groups = rows.groups(strata >= 0)
    splits = rows.keep_apart(split_rows(settings, rows.of, strata, groups))
    if settings.refit:
        splits = replace(splits, labeled=np.union1d(splits.labeled, splits.validation))
    if transcribe:
        classes = sorted(set("".join(labels[splits.labeled])))
    else:
        check_classes(labels, classes, splits.labeled, rows.locate)
    return Outline(rows, labels, classes, groups, splits, transcribe)


def _build(outline: Outline, settings: DataSettings, cache: Cache, stride: Stride) -> Dataset:
    rows, labels, classes, splits = outline.rows, outline.labels, outline.classes, outline.splits
    kind, groups, transcribe = rows.sheets[0].kind, outline.groups, outline.transcribe
    scored = [splits.labeled, splits.validation, splits.test]
    inputs: Any
    offsets, unlabeled = None, splits.unlabeled
    notes = [note for sheet in rows.sheets for note in sheet.notes]
    if transcribe and (marks := [c for c in classes if not (c.isalnum() or c in " '")]):
        notes.append(
            f"The transcripts' {shown(''.join(marks))} are learned and scored like letters."
        )
    if kind == "table":
        reserved = {rows.target, rows.sheets[0].match_column(settings.group or rows.target)}
        inputs, columns, left_out = encode_tables(rows.sheets, settings, reserved, splits.training)
        notes += [*left_out, *_duplicate_notes(inputs, splits)]
        shape, content = inputs.shape[1:], hashlib.sha256(inputs.data).hexdigest()
        preprocessing: dict[str, Any] = {"columns": columns}
    else:
        decoded = decode_sheets(rows.sheets, settings, cache)
        inputs, offsets, shape = decoded.store, decoded.offsets, decoded.store.item_shape
        content = digest(decoded.keys)
        preprocessing = decoded.form | decoded.statistics(splits.training)
    if offsets is not None:
        frames = np.diff(offsets)
        if transcribe:
            with_labels = np.concatenate(scored)
            transcripts.check_fit(labels, frames, with_labels, stride(shape), rows.locate)
        # Sort the clips shortest first, so that neighbours make batches with little padding.
        *scored, unlabeled = (r[np.argsort(frames[r], kind="stable")] for r in (*scored, unlabeled))

    labeled, validation, test = (
        Split(r, labels[r], None if groups is None else groups[r]) for r in scored
    )
    return Dataset(
        kind=kind,
        inputs=inputs,
        input_shape=shape,
        labeled=labeled,
        unlabeled=unlabeled,
        validation=validation,
        test=test,
        classes=tuple(classes),
        preprocessing={"target": rows.target, **preprocessing},
        fingerprint=_fingerprint(content, classes, labels, scored, unlabeled),
        notes=tuple(notes),
        offsets=offsets,
        transcribe=transcribe,
    )


def _fingerprint(
    content: str,
    classes: list[str],
    labels: NDArray[Any],
    scored: list[NDArray[Any]],
    unlabeled: NDArray[Any],
) -> str:
    hasher = hashlib.sha256(json.dumps([content, classes]).encode())
    for rows in scored:
        hasher.update(json.dumps([rows.tolist(), labels[rows].tolist()]).encode())
    hasher.update(unlabeled.astype("<i8").data)
    return hasher.hexdigest()[:32]


def _duplicate_notes(inputs: NDArray[Any], splits: Splits) -> list[str]:
    trained = {row.tobytes() for row in inputs[splits.labeled]}
    count = sum(row.tobytes() in trained for row in inputs[splits.test])
    if not count:
        return []
    return [
        f"{count:,} of {len(splits.test):,} test rows repeat a labelled training row. If they "
        "are copies, they flatter the test score."
    ]
