"""Decides the role of each of a table's columns, and fits its encoding on training rows only."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainables.data.cells import Numbers, as_names, as_text
from trainables.data.dataset import column_width
from trainables.data.features import Column, category_codes, category_names, usual_marks
from trainables.data.reading import ColumnRole
from trainables.data.settings import DataSettings
from trainables.data.sheet import Sheet
from trainables.errors import InputError, shown

FILE_NAMES = "file names"
_ONE_HOT, _ONE_HOT_CELLS = (256, 2048), 1 << 26
"""A column has between so many one-hot categories, as far as its rows leave room in memory."""
_TYPICAL_DEPARTURE, _OUTLYING = 2.0, 10.0
_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid|file_?name|file_?path)|id[\W_].*|index|idx|file|path|url"
    r"|row([\W_]?(num|number|no))?|unnamed\W.*|__index_level_\d+__)|.*[a-z](Id|ID)"
)


@dataclass(frozen=True)
class FittedTable:
    columns: list[Column]
    cells: list[NDArray[Any]]
    """These are each used column's numbers or category codes, for the rows of all sheets."""
    roles: list[ColumnRole]


def fit_table(
    sheets: Sequence[Sheet],
    settings: DataSettings,
    reserved: Collection[str],
    training: NDArray[Any],
) -> FittedTable:
    """Fit every column but the ``reserved`` ones. The first sheet decides their roles."""
    source, rows = sheets[0], training[training < len(sheets[0])]
    ignore, keep, categorical = (
        {source.require(name, f"data.{key}") for name in getattr(settings, key)}
        for key in ("ignore", "keep", "categorical")
    )
    reader, left_out = Numbers(source, settings.decimal, None, settings.format_1), {}
    used: list[Column] = []
    for name in (name for name in source.table.column_names if name not in reserved):
        if name in ignore:
            left_out[name] = "listed under data.ignore"
        elif pa.types.is_nested(kind := source.table[name].type):
            raise InputError(
                f"{source.name}: column {shown(name)} holds {kind}, not numbers or text. List it "
                "under data.ignore."
            )
        elif name in categorical:
            used.append({"name": name, "categories": []})
        else:
            numbers = _numbers_if_numeric(reader, name, rows)
            if name not in keep and (why := _why_an_id(source, name, numbers, rows, settings)):
                left_out[name] = why
            else:
                used.append({"name": name} | ({"categories": []} if numbers is None else {}))
    numeric = [column for column in used if "categories" not in column]
    readers = _other_readers(sheets, settings, reader, numeric)

    cells, roles = [], [ColumnRole(name=n, role="left out", detail=d) for n, d in left_out.items()]
    for column in used:
        name = column["name"]
        spellings = [sheet.require(name, source.name) for sheet in sheets]
        if "categories" in column:
            cells.append(_fit_categories(column, sheets, spellings, training, settings.format_1))
            is_mixed = name not in categorical and len(np.unique(reader.read(name)[0][rows])) > 10
            count = len(column["categories"])
            detail = f"{count:,} value{'s' * (count != 1)}" + ", of numbers and text" * is_mixed
            roles.append(ColumnRole(name=name, role="category", detail=detail))
        else:
            parts = [each.require(own) for each, own in zip(readers, spellings, strict=True)]
            cells.append(np.concatenate(parts))
            outliers = _fit_numbers(column, cells[-1][training], settings.format_1)
            details = ["decimal commas"] * (reader.marks.get(name) == ",")
            details += [f"scaled without {outliers:,} outlier{'s' * (outliers > 1)}"] * bool(
                outliers
            )
            roles.append(ColumnRole(name=name, role="number", detail=", ".join(details)))
    if not sum(map(column_width, used)):
        reasons = "".join(f" {shown(name)} is left out: {why}." for name, why in left_out.items())
        raise InputError(
            f"{source.name}: no column is left to learn from.{reasons[:1000]} List one under "
            "data.keep to use it, or as data.input to learn from the files that it names."
        )
    return FittedTable(used, cells, roles)


def _other_readers(
    sheets: Sequence[Sheet], settings: DataSettings, reader: Numbers, numeric: list[Column]
) -> list[Numbers]:
    """Note the source's decimal marks in its columns, and read the other sheets by them."""
    marks = {reader.marks[c["name"]] for c in numeric if c["name"] in reader.marks}
    common = settings.decimal or (marks.pop() if len(marks) == 1 else None)
    for column in () if settings.format_1 else numeric:
        column["decimal"] = reader.marks.get(column["name"], common)
        column["thousands_points"] = reader.has_thousands_points(column["name"])
    readers = [reader]
    for sheet in sheets[1:]:
        names = [sheet.require(column["name"], sheets[0].name) for column in numeric]
        usual = usual_marks(numeric, names)
        readers.append(Numbers(sheet, settings.decimal, usual, settings.format_1))
    return readers


def _numbers_if_numeric(reader: Numbers, name: str, rows: NDArray[Any]) -> NDArray[Any] | None:
    """Return the values if the column is mostly numbers, so that a typo in it gets reported."""
    values, non_numeric = reader.read(name)
    return values if non_numeric[rows].sum() <= 0.25 * np.isfinite(values[rows]).sum() else None


def _why_an_id(
    sheet: Sheet,
    name: str,
    numbers: NDArray[Any] | None,
    rows: NDArray[Any],
    settings: DataSettings,
) -> str:
    """Say why a column identifies rows rather than describing them, if it does."""
    if numbers is None:
        text = as_text(sheet.table[name]).take(rows).drop_null()
        paths = pc.match_substring_regex(text, r"(?i)\.(jpe?g|png|tiff?|wav|flac|mp3|txt|csv)$")
        if pc.all(paths).as_py():
            return FILE_NAMES
    if _ID_NAME.fullmatch(name):
        return "named like an id"
    if numbers is None:
        return "text that hardly repeats" * (len(text.unique()) > max(10, len(text) / 2))
    values = numbers[rows]
    distinct = np.unique(values)
    if len(distinct) < max(20, len(values) / 5) or np.any(values % 1 != 0):
        return ""
    if settings.format_1:  # It took any sorted column for a count.
        steps = np.diff(values)
        in_order = max(np.mean(steps >= 0), np.mean(steps <= 0)) > 0.9
    else:  # A count of groups goes up by one at equal intervals, as in 1, 1, 2, 2, 3, 3.
        changes = np.flatnonzero(steps := np.diff(numbers))
        in_order = np.all(steps[changes] == 1) and len(np.unique(np.diff(changes))) == 1
    is_counter = len(distinct) == len(values) and np.median(np.diff(distinct)) <= 2
    return "it counts rows" * bool(in_order or is_counter)


def _fit_categories(
    column: Column,
    sheets: Sequence[Sheet],
    names: list[str],
    training: NDArray[Any],
    format_1: bool,
) -> NDArray[Any]:
    """Fill in the column's encoding, and return the codes of all rows."""
    parts = [as_names(sheets[0].table[names[0]], format_1, lower=True)]
    known = parts[0].drop_null().unique().to_pylist()
    for sheet, name in zip(sheets[1:], names[1:], strict=True):
        parts.append(category_names(sheet, name, known, format_1))
    text = pa.concat_arrays(parts)
    # Ties stay in order of first appearance, so the codes don't depend on spelling.
    counted = text.take(training).drop_null().value_counts().to_pylist()
    counted.sort(key=lambda entry: -entry["counts"])
    column["categories"] = [entry["values"] for entry in counted[: 64 if format_1 else None]]
    column["one_hot"] = int(np.clip(_ONE_HOT_CELLS // len(text), *_ONE_HOT))
    return category_codes(column, text)


def _fit_numbers(column: Column, values: NDArray[Any], format_1: bool) -> int:
    """Fill in the column's encoding, and return how many outliers had no part in it."""
    known = usual = values[~np.isnan(values)]
    scale = 1.0
    if len(known) and known.min() < known.max():
        offsets = np.abs(known - np.median(known))
        if not format_1:
            is_usual = offsets <= _OUTLYING * _ninth_decile(offsets[offsets != 0])
            usual, offsets = known[is_usual], offsets[is_usual]
        # Dividing a nearly constant column by its tiny standard deviation would blow it up.
        departure = np.sqrt(np.mean(offsets[offsets != 0] ** 2))
        scale = float(max(usual.std(), departure / _TYPICAL_DEPARTURE))
    mean = float(usual.mean()) if len(usual) else 0.0
    column.update(mean=mean, scale=scale, flag_missing=len(known) < len(values))
    return len(known) - len(usual)


def _ninth_decile(departures: NDArray[Any]) -> float:
    """Counting each distinct value once as well keeps out a common code such as 999999."""
    both = departures, np.unique(departures)
    return float(min(np.quantile(values, 0.9, method="lower") for values in both))
