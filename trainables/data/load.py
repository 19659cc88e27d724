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

from trainables.data import examples, leaks, transcripts
from trainables.data.allocators import release_freed_memory
from trainables.data.cache import Cache, UnwritableCache, digest
from trainables.data.columns import FittedTable, fit_table
from trainables.data.dataset import Dataset, Split
from trainables.data.decoded import content_digests, decode_sheets
from trainables.data.features import build_matrix
from trainables.data.labels import NO_CLASS, Classes, check_classes, read_classes
from trainables.data.lm_text import read_lm_text
from trainables.data.raw import FRAMES_A_SECOND, RawInputs
from trainables.data.raw_sources import only_rows, raw_media
from trainables.data.reading import ColumnRole, Reading
from trainables.data.roles import FILE_NAMES
from trainables.data.rows import Rows
from trainables.data.saved_tables import open_table, save_table
from trainables.data.settings import DIGITS, DataSettings
from trainables.data.sharding import Sharing
from trainables.data.sources import read_sheets, reading, require_file
from trainables.data.splits import Splits, split_rows
from trainables.data.spool import Spool, spool_for
from trainables.errors import InputError, choices, shown
from trainables.speech.language_model import Bigrams

_FORMAT_1_NOTE = "The data is read as release 0.1 read it. A new sweep would use today's rules."
Stride = Callable[[tuple[int, ...]], float]
"""This maps the shape of a frame to the model's number of input frames per output frame."""


@dataclass(frozen=True)
class EncoderUse:
    """This asks for images, sound and free text to be left for a pretrained encoder."""

    max_unlabeled: int
    finetune: bool = False
    layer: int | None = None


@dataclass(frozen=True)
class Outline:
    """An outline holds what is known about the data before any input is encoded or decoded."""

    rows: Rows
    labels: NDArray[Any]
    """This holds each row's class index or transcript."""
    strata: NDArray[Any]
    """This is -1 for a row with no label, and otherwise its class index, or 0 for a transcript."""
    classes: Classes | None
    groups: NDArray[Any] | None
    splits: Splits

    @property
    def transcribe(self) -> bool:
        return self.classes is None


def load_dataset(
    settings: DataSettings,
    cache: Cache,
    stride: Stride = lambda _: 1,
    encoder: EncoderUse | None = None,
    sharing: Sharing | None = None,
    expected: str | None = None,
) -> Dataset:
    """Load the data. If it is what had the fingerprint ``expected``, it has that one again."""
    _refuse_overlap(settings.locations())
    contents = _contents(settings, cache)
    asked = contents and digest(_table_key(contents, settings), encoder is not None)
    if asked and (entry := cache.get(asked)):
        return open_table(entry)
    outline = read_outline(settings)
    with spool_for(len(outline.labels), cache.root) as spool:
        dataset = _build(outline, settings, cache, stride, encoder, sharing, expected, spool)
    del outline  # A table's text would otherwise be held while its encoding is saved.
    release_freed_memory()
    # A table that names absent files becomes a manifest once they are there.
    names_files = any(column.detail == FILE_NAMES for column in dataset.reading.columns)
    if not contents or dataset.kind != "table" or names_files or dataset.raw:
        return dataset
    # Stored specs and exports hold the resolved settings, so those must find the same entry.
    key = digest(_table_key(contents, resolved_settings(settings, dataset)), False)
    try:
        entry = cache.get(key) or cache.add(key, lambda entry: save_table(dataset, entry))
    except UnwritableCache:
        return dataset
    cache.alias(str(asked), key)
    return open_table(entry)


def resolved_settings(settings: DataSettings, dataset: Dataset) -> DataSettings:
    """Return equivalent settings with the inferred target and validation size filled in."""
    validation = settings.validation or dataset.reading.validation
    return settings.model_copy(update={"target": dataset.reading.target, "validation": validation})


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
    """Return each file's spec key, suffix and key, or None for folders and the built-in digits."""
    located = settings.locations()
    if any(place == DIGITS for _, place in located):
        return None
    files = [require_file(place) for _, place in located]
    if any(file.is_folder for file in files):
        return None
    contents = []
    for (key, place), file in zip(located, files, strict=True):
        with reading(place):
            contents.append([key, file.suffix, cache.files_key([file])])
    return contents


def _table_key(contents: list[list[str]], settings: DataSettings) -> str:
    return digest(contents, settings.model_dump(exclude={key for key, *_ in contents}))


def read_outline(settings: DataSettings) -> Outline:
    rows = Rows(read_sheets(settings), settings)
    kind, cells = rows.sheets[0].kind, rows.targets()
    if settings.task == "transcribe" and kind != "audio":
        raise InputError(f"data.task: only audio can be transcribed, and this is {kind} data.")
    transcribe = settings.task == "transcribe" or (
        not settings.task
        and kind == "audio"
        and transcripts.looks_like_transcripts(rows.target, cells)
    )
    if settings.lm_text and not (transcribe and settings.decoder == "beam"):
        raise InputError("data.lm_text: only the beam decoder of transcribed speech can use it.")
    if transcribe:
        labels, classes = transcripts.read_transcripts(cells, settings), None
        strata = np.where(labels == "", -1, 0)
    else:
        classes = read_classes(cells, settings, rows.locate)
        labels = strata = classes.labels
    release_freed_memory()
    rows.require_more_labels(strata >= 0)
    groups = rows.groups(strata >= 0)
    splits = rows.keep_apart(split_rows(settings, rows.of, strata, groups))
    if classes:
        trained = _refitted(splits, settings).labeled
        classes.warnings.extend(check_classes(labels, classes.names, trained, rows.locate))
    return Outline(rows, labels, strata, classes, groups, splits)


def _refitted(splits: Splits, settings: DataSettings) -> Splits:
    if not settings.refit:
        return splits
    return replace(splits, labeled=np.union1d(splits.labeled, splits.validation))


def _bounded(
    splits: Splits, raw: RawInputs, limit: int, others: NDArray[Any] | None, notes: list[str]
) -> Splits:
    if (pool := len(splits.unlabeled)) <= limit:
        return splits
    notes.append(
        f"{limit:,} of the {pool:,} unlabelled examples are used, to bound the time that encoding "
        "takes. model.max_unlabeled sets how many."
    )
    return replace(splits, unlabeled=raw.sample(splits.unlabeled, limit, others))


def _build(
    outline: Outline,
    settings: DataSettings,
    cache: Cache,
    stride: Stride,
    encoder: EncoderUse | None,
    sharing: Sharing | None,
    expected: str | None,
    spool: Spool,
) -> Dataset:
    rows, labels, splits = outline.rows, outline.labels, outline.splits
    source, groups = rows.sheets[0], outline.groups
    notes = [note for sheet in rows.sheets for note in sheet.notes]
    warnings = [warning for sheet in rows.sheets for warning in sheet.warnings]
    roles = [ColumnRole(name=rows.target, role="target"), *source.roles]
    if settings.group:
        roles.append(ColumnRole(name=source.require(settings.group, "data.group"), role="group"))
    reserved = {role.name for role in roles}
    inputs: Any
    form: dict[str, Any]
    kind, raw = source.kind, None
    if kind == "table":
        table = fit_table(
            rows.sheets,
            settings,
            reserved,
            _refitted(splits, settings).training,
            bool(encoder),
            spool,
        )
        inputs, hashes, content = _encode_table(table, spool)
        shape, offsets = inputs.shape[1:], None
        contents, form = iter([content]), {"columns": table.columns}
        if encoder and (raw := table.texts):
            splits = _bounded(splits, raw, encoder.max_unlabeled, hashes, notes)
            hashes = hashes + leaks.row_hashes(raw.keys.view(np.uint32))
            kind = "text" if len(table.columns) == 1 else kind
        by_chance = leaks.repeats_by_chance(table, hashes, splits)
        warnings += leaks.giveaway_warnings(
            table, np.union1d(splits.labeled, splits.validation), labels
        )
        roles += table.roles
    else:
        by_chance, used = splits.test[:0], np.arange(len(labels))
        if encoder:
            raw = raw_media(rows.sheets, cache)
            splits = _bounded(splits, raw, encoder.max_unlabeled, None, notes)
            used = np.unique(np.concatenate([*vars(splits).values()]))
        # An encoder decodes for itself, but this finds damaged files and copies beforehand.
        decoded = decode_sheets(sheets := only_rows(rows.sheets, used), settings, cache, sharing)
        contents = content_digests(sheets, decoded, settings, cache)
        inputs, offsets, shape = decoded.store, decoded.offsets, decoded.store.item_shape
        form, hashes = decoded.form, np.zeros(len(labels), np.uint64)
        hashes[used] = decoded.hashes
        if raw and encoder:
            inputs, offsets, shape = np.zeros((len(labels), 0), np.float32), None, (0,)
            if outline.transcribe:
                offsets, form = (
                    _encoder_offsets(decoded, used, len(labels)),
                    {"layer": encoder.layer},
                )
        unused = [name for name in source.table.column_names if name not in reserved]
        detail = f"the model takes only the {'images' if source.kind == 'image' else 'clips'}"
        roles += [ColumnRole(name=name, role="left out", detail=detail) for name in unused]
    if settings.more_labels:
        splits = leaks.without_twins(splits, hashes, rows.of["more_labels"])
    splits, copies = leaks.without_copies(splits, hashes, by_chance, outline.strata, settings)
    splits, units = _refitted(splits, settings), None
    if groups is not None or settings.copies == "remove":
        units = leaks.copy_units(hashes, by_chance) if groups is None else groups
    held = np.union1d(splits.labeled if settings.refit else splits.validation, splits.test)
    if rows.sheets[0].kind == "table":
        keys = examples.table_keys(rows.sheets, table, held, settings.group)
    else:
        keys = raw.keys[held, 0] if raw else decoded.keys[held]
    described = examples.describe(rows.sheets, roles, held, keys)
    if raw:
        raw_digest = hashlib.sha256(raw.keys.tobytes()).hexdigest()
        contents = (digest(content, raw_digest) for content in contents)
    elif kind != "table":
        form = form | decoded.statistics(splits.training)
    scored, unlabeled = [splits.labeled, splits.validation, splits.test], splits.unlabeled
    classes = outline.classes.names if outline.classes else sorted(set("".join(labels[scored[0]])))
    if offsets is not None:
        frames = np.diff(offsets)
        if outline.transcribe:
            rate = FRAMES_A_SECOND if raw else 100
            fitted = np.concatenate(scored)
            transcripts.check_fit(labels, frames, rate, fitted, stride(shape), rows.locate)
            if marks := "".join(c for c in classes if not (c.isalnum() or c in " '")):
                notes.append(
                    f"The transcripts' {shown(marks)} are learned and scored like letters."
                )
        # Sort the clips shortest first, so that neighbours make batches with little padding.
        *scored, unlabeled = (r[np.argsort(frames[r], kind="stable")] for r in (*scored, unlabeled))

    lm_text: Bigrams | None = {} if outline.transcribe and settings.decoder == "beam" else None
    if settings.lm_text:
        lm_text, note = read_lm_text(settings, classes, labels)
        contents, notes = (digest(content, lm_text) for content in contents), [*notes, note]
    fingerprints = (_fingerprint(each, classes, labels, scored, unlabeled) for each in contents)
    fingerprint = next(fingerprints)
    if expected and expected != fingerprint and expected in fingerprints:
        fingerprint = expected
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
        preprocessing={"target": rows.target, "format_1": settings.format_1, **form},
        fingerprint=fingerprint,
        notes=(*notes, *copies, *[_FORMAT_1_NOTE] * settings.format_1),
        offsets=offsets,
        transcribe=outline.transcribe,
        warnings=(*warnings, *(outline.classes.warnings if outline.classes else ())),
        reading=_reading(outline, settings, roles),
        encoding=("finetuned" if encoder.finetune else "frozen") if raw and encoder else None,
        raw=raw,
        refit=bool(settings.refit),
        units=units,
        lm_text=lm_text,
        examples=described,
        decoded_bytes=0 if source.kind == "table" else decoded.store.nbytes,
    )


def _encode_table(table: FittedTable, spool: Spool) -> tuple[NDArray[Any], NDArray[Any], str]:
    """Return the matrix, a hash of each of its rows, and a digest of all of it."""
    hashes, content = np.empty(len(table.cells[0]), np.uint64), hashlib.sha256()

    def encode(rows: slice) -> NDArray[Any]:
        block = build_matrix(table.columns, [cells[rows] for cells in table.cells])
        hashes[rows] = leaks.row_hashes(block)
        content.update(block.ravel().data)
        return block

    return spool.joined(encode, len(hashes)), hashes, content.hexdigest()


def _encoder_offsets(decoded: Any, used: NDArray[Any], rows: int) -> NDArray[Any]:
    """Return offsets for the least number of frames that an encoder will make of each clip."""
    frames = np.zeros(rows + 1, np.int64)
    frames[used + 1] = np.diff(decoded.offsets) * FRAMES_A_SECOND // 100 + 1
    return frames.cumsum()


def _reading(outline: Outline, settings: DataSettings, roles: list[ColumnRole]) -> Reading:
    reading = Reading(target=outline.rows.target, columns=roles, header=settings.header)
    reading.encoding, reading.validation = settings.encoding, len(outline.splits.validation)
    reading.time_unit = settings.time_unit
    if classes := outline.classes:
        counts = np.bincount(classes.labels[classes.labels >= 0]).tolist()
        reading.classes = dict(zip(classes.names, counts, strict=True))
        reading.no_label = classes.no_label
    if (asked := settings.positive) is not None:
        names = list(reading.classes)
        found = [n for n in names if n == asked] or [n for n in names if n.lower() == asked.lower()]
        if len(names) != 2 or not found:
            raise InputError(
                f"data.positive: should be one of two classes; found {shown(asked)}. "
                + choices(asked, names)
            )
        reading.positive = found[0]
    return reading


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
