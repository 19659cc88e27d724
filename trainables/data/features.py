"""Encodes a table's columns as a numeric matrix, fitting the encodings on training rows only."""

import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainables.data.cells import Numbers, as_names, as_text
from trainables.data.dataset import column_width
from trainables.data.settings import DataSettings
from trainables.data.sheet import Sheet
from trainables.errors import InputError, shown

MAX_CATEGORIES = 64
"""A column's rarer values are encoded as all zeros, like values never seen in training."""
MAX_DEVIATIONS = 8.0
_TYPICAL_DEPARTURE = 2.0
_ROWS_AT_ONCE = 8192
_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid|file_?name|file_?path)|id[\W_].*|index|idx|file|path|url"
    r"|row([\W_]?(num|number|no))?|unnamed\W.*|__index_level_\d+__)|.*[a-z](Id|ID)"
)

Column = dict[str, Any]
"""An encoding holds ``name``, and ``categories`` or ``mean``, ``scale`` and ``flag_missing``."""


def encode_tables(
    sheets: Sequence[Sheet],
    settings: DataSettings,
    reserved: set[str | None],
    training: NDArray[Any],
) -> tuple[NDArray[Any], list[Column], list[str]]:
    """Return one matrix of all the sheets' rows, the columns' encodings, and notes for the user."""
    first = sheets[0]
    listed = {
        key: {first.require(name, f"data.{key}") for name in getattr(settings, key)}
        for key in ("ignore", "keep", "categorical")
    }
    readers = [Numbers(sheet, settings.decimal) for sheet in sheets]
    source_rows = training[training < len(first)]
    columns: list[Column] = []
    cells: list[Any] = []
    dropped: list[str] = []
    mixed: list[str] = []
    for name in first.table.column_names:
        if name in reserved | listed["ignore"]:
            continue
        if pa.types.is_nested(kind := first.table[name].type):
            raise InputError(
                f"{first.name}: column {shown(name)} holds {kind}, not numbers or text. List it "
                "under data.ignore."
            )
        forced = name in listed["categorical"]
        numbers = None if forced else _numbers_if_numeric(readers[0], name, source_rows)
        if not forced and name not in listed["keep"] and _is_id(first, name, numbers, source_rows):
            dropped.append(name)
            continue
        spellings = [sheet.require(name, first.name) for sheet in sheets]
        if numbers is None:
            text = _categories([s.table[n] for s, n in zip(sheets, spellings, strict=True)])
            column = _fit_categories(name, text.take(training))
            if not forced and len(np.unique(readers[0].read(name)[0][source_rows])) > 10:
                mixed.append(name)
            cells.append(text)
        else:
            values = np.concatenate([r.require(n) for r, n in zip(readers, spellings, strict=True)])
            column = _fit_numbers(name, values[training])
            cells.append(values)
        columns.append(column)
    notes = []
    if dropped:
        notes.append(
            f"Left out as ids, dates, file names or free text: {', '.join(map(shown, dropped))}. "
            "List one under data.keep to use it, or as data.input to learn from the files it names."
        )
    if mixed:
        notes.append(
            f"Taken as categories, being numbers and text: {', '.join(map(shown, mixed))}."
        )
    if not sum(map(column_width, columns)):
        raise InputError(" ".join([f"{first.name}: no column is left to learn from.", *notes]))
    return _matrix(columns, cells), columns, notes


def encode_rows(sheet: Sheet, columns: Sequence[Column], decimal: str | None) -> NDArray[Any]:
    """Encode new rows with the encodings in ``columns``, which were fitted on the training rows."""
    reader, cells = Numbers(sheet, decimal), []
    for column in columns:
        name = sheet.require(column["name"], "the model")
        is_text = "categories" in column
        cells.append(_categories([sheet.table[name]]) if is_text else reader.require(name, ""))
    return _matrix(columns, cells)


def _matrix(columns: Sequence[Column], cells: Sequence[Any]) -> NDArray[Any]:
    """Build the matrix in blocks of rows, so that a block stays in the CPU cache across columns."""
    *starts, width = accumulate(map(column_width, columns), initial=0)
    matrix = np.zeros((len(cells[0]), width), np.float32)
    values = [
        _codes(column, raw) if "categories" in column else raw
        for column, raw in zip(columns, cells, strict=True)
    ]
    for first in range(0, len(matrix), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        for column, start, column_values in zip(columns, starts, values, strict=True):
            _encode(column, column_values[rows], matrix[rows, start:])
    return matrix


def _numbers_if_numeric(reader: Numbers, name: str, rows: NDArray[Any]) -> NDArray[Any] | None:
    """Return the values if the column is mostly numbers, so that a typo in it gets reported."""
    values, non_numeric = reader.read(name)
    return values if non_numeric[rows].sum() <= 0.25 * np.isfinite(values[rows]).sum() else None


def _is_id(sheet: Sheet, name: str, numbers: NDArray[Any] | None, rows: NDArray[Any]) -> bool:
    """Return whether a column identifies rows rather than describing them, so may leak labels."""
    if _ID_NAME.fullmatch(name):
        return True
    if numbers is None:
        text = as_text(sheet.table[name]).take(rows).drop_null()
        paths = pc.match_substring_regex(text, r"(?i)\.(jpe?g|png|tiff?|wav|flac|mp3|txt|csv)$")
        return bool(pc.all(paths).as_py() or len(text.unique()) > max(10, len(text) / 2))
    values = numbers[rows]
    distinct = np.unique(values)
    if len(distinct) < max(20, len(values) / 5) or np.any(values % 1 != 0):
        return False
    steps = np.diff(values)
    in_row_order = max(np.mean(steps >= 0), np.mean(steps <= 0)) > 0.9
    is_counter = len(distinct) == len(values) and np.median(np.diff(distinct)) <= 2
    return bool(in_row_order or is_counter)


def _categories(parts: Sequence[pa.ChunkedArray]) -> pa.Array:
    return pa.concat_arrays([as_names(part, lower=True) for part in parts])


def _fit_categories(name: str, text: pa.Array) -> Column:
    # Ties stay in order of first appearance, so the codes don't depend on spelling.
    counted = sorted(text.drop_null().value_counts().to_pylist(), key=lambda c: -c["counts"])
    return {"name": name, "categories": [c["values"] for c in counted[:MAX_CATEGORIES]]}


def _fit_numbers(name: str, values: NDArray[Any]) -> Column:
    known = values[~np.isnan(values)]
    scale = 1.0
    if len(known) and known.min() < known.max():
        # Dividing a nearly constant column by its tiny standard deviation would make outliers huge.
        departures = (offsets := known - np.median(known))[offsets != 0]
        scale = float(max(known.std(), np.sqrt(np.mean(departures**2)) / _TYPICAL_DEPARTURE))
    return {
        "name": name,
        "mean": float(known.mean()) if len(known) else 0.0,
        "scale": scale,
        "flag_missing": len(known) < len(values),
    }


def _codes(column: Column, text: pa.Array) -> NDArray[Any]:
    """Return each cell's index among the column's categories, or -1 if it isn't one of them."""
    return pc.index_in(text, pa.array(column["categories"], pa.string())).fill_null(-1).to_numpy()


def _encode(column: Column, values: NDArray[Any], out: NDArray[Any]) -> None:
    """Write standardised numbers or one-hot codes into the first columns of the zeroed ``out``."""
    if "categories" in column:
        known = np.flatnonzero(values >= 0)
        out[known, values[known]] = 1
        return
    scaled, missing = (values - column["mean"]) / column["scale"], np.isnan(values)
    scaled[missing] = 0
    out[:, 0] = scaled.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS, out=scaled)
    if column["flag_missing"]:
        out[:, 1] = missing
