"""Fits the encoding of each of a table's columns, on training rows only."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainables.data.cells import Numbers, as_names
from trainables.data.dataset import column_width
from trainables.data.dates import periods_in, read_dates
from trainables.data.features import (
    MAX_DEVIATIONS,
    Column,
    category_codes,
    category_names,
    free_text,
    standardised,
    usual_marks,
)
from trainables.data.raw import RawInputs
from trainables.data.raw_sources import raw_texts, text_keys
from trainables.data.reading import ColumnRole
from trainables.data.roles import FREE_TEXT, choose_columns
from trainables.data.settings import DataSettings
from trainables.data.sheet import Sheet
from trainables.data.spool import IN_MEMORY, Kept, Spool
from trainables.errors import InputError, shown

_ONE_HOT, _ONE_HOT_CELLS = (256, 2048), 1 << 26
"""A column has between so many one-hot categories, as far as its rows leave room in memory."""
_TYPICAL_DEPARTURE, _OUTLYING = 2.0, 10.0
_SKEWNESS, _KURTOSIS = 1.0, 6.0
"""A column past either is reshaped. A normal distribution has 0 and 3."""
_KNOTS, _RANKED_ROWS = 17, 20_000


@dataclass(frozen=True)
class FittedTable:
    columns: list[Column]
    cells: list[Kept]
    """These are each used column's numbers, category codes or texts' keys, for all sheets' rows."""
    roles: list[ColumnRole]
    texts: RawInputs | None


def fit_table(
    sheets: Sequence[Sheet],
    settings: DataSettings,
    reserved: Collection[str],
    training: NDArray[Any],
    has_encoder: bool,
    spool: Spool = IN_MEMORY,
) -> FittedTable:
    """Fit every column but the ``reserved`` ones. The first sheet decides their roles."""
    source, rows = sheets[0], training[training < len(sheets[0])]
    reader = Numbers(source, settings.decimal, None, settings.format_1, spool)
    used, left_out = choose_columns(source, reader, settings, reserved, rows, has_encoder)
    numeric = [column for column in used if column.keys() == {"name"}]
    readers = _other_readers(sheets, settings, reader, numeric)

    cells: list[Kept] = []
    roles = [ColumnRole(name=n, role="left out", detail=d) for n, d in left_out.items()]
    texts, keys = [], []
    for column in used:
        name = column["name"]
        spellings = [sheet.require(name, source.name) for sheet in sheets]
        if "text" in column:
            texts.append(pa.concat_arrays([*map(free_text, sheets, spellings)]))
            keys.append(text_keys(texts[-1]))
            cells.append(keys[-1])
            roles.append(ColumnRole(name=name, role="text"))
        elif "periods" in column:
            cells.append(
                spool.keep(_fit_dates(column, sheets, spellings, training, settings.day_first))
            )
            order = {True: "day first", False: "month first", None: ""}[column["day_first"]]
            roles.append(ColumnRole(name=name, role="date", detail=order))
        elif "categories" in column:
            cells.append(
                spool.keep(_fit_categories(column, sheets, spellings, training, settings.format_1))
            )
            is_listed = name in map(source.match_column, settings.categorical)
            is_mixed = not is_listed and len(np.unique(reader.read(name)[0][rows])) > 10
            count = len(column["categories"])
            detail = f"{count:,} value{'s' * (count != 1)}" + ", of numbers and text" * is_mixed
            roles.append(ColumnRole(name=name, role="category", detail=detail))
        else:
            cells.append(spool.keep(np.concatenate([*map(Numbers.require, readers, spellings)])))
            outliers = _fit_numbers(column, cells[-1][training], settings.format_1)
            if settings.reshape:
                _fit_ranks(column, cells[-1][training])
            details = ["decimal commas"] * (reader.marks.get(name) == ",")
            if lost := reader.lost.get(name):
                details.append(f"{lost:,} cell{'s' * (lost > 1)} of ### taken as empty")
            details += ["skewed"] * ("knots" in column)
            details += [f"scaled without {outliers:,} outlier{'s' * (outliers > 1)}"] * bool(
                outliers
            )
            roles.append(ColumnRole(name=name, role="number", detail=", ".join(details)))
    if not texts and not sum(map(column_width, used)):
        reasons = "".join(f" {shown(name)} is left out: {why}." for name, why in left_out.items())
        remedy = (
            "Remove `model` from the spec to use the default encoder."
            if FREE_TEXT in left_out.values()
            else "List one under data.keep or data.text to use it, or as data.input to learn from "
            "the files that it names."
        )
        raise InputError(
            f"{source.name}: no column is left to learn from.{reasons[:1000]} {remedy}"
        )
    return FittedTable(used, cells, roles, raw_texts(texts, keys) if texts else None)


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


def _fit_dates(
    column: Column,
    sheets: Sequence[Sheet],
    names: list[str],
    training: NDArray[Any],
    day_first: bool | None,
) -> NDArray[Any]:
    """Fill in the column's encoding, and return the days of all rows."""
    parts, column["day_first"] = [], None
    for sheet, name in zip(sheets, names, strict=True):
        days, order = read_dates(sheet, name, day_first, column["day_first"])
        column["day_first"] = order if column["day_first"] is None else column["day_first"]
        parts.append(days)
    days = np.concatenate(parts)
    _fit_numbers(column, days[training], format_1=False)
    column["periods"] = periods_in(days[training])
    return days


def _fit_numbers(column: Column, values: NDArray[Any], format_1: bool) -> int:
    """Fill in the column's encoding, and return how many outliers had no part in it."""
    known = usual = _where(values, ~np.isnan(values))
    scale = 1.0
    if len(known) and known.min() < known.max():
        offsets = known - np.median(known)
        np.abs(offsets, out=offsets)
        if not format_1:
            is_usual = offsets <= _OUTLYING * _ninth_decile(offsets[offsets != 0])
            usual, offsets = _where(known, is_usual), _where(offsets, is_usual)
        # Dividing a nearly constant column by its tiny standard deviation would blow it up.
        departure = np.sqrt(np.mean(offsets[offsets != 0] ** 2))
        scale = float(max(usual.std(), departure / _TYPICAL_DEPARTURE))
    mean = float(usual.mean()) if len(usual) else 0.0
    column.update(mean=mean, scale=scale, flag_missing=len(known) < len(values))
    return len(known) - len(usual)


def _where(values: NDArray[Any], mask: NDArray[Any]) -> NDArray[Any]:
    """Select by a mask, without the copy if it selects everything."""
    return values if mask.all() else values[mask]


def _fit_ranks(column: Column, values: NDArray[Any]) -> None:
    """Give a skewed or heavy-tailed column an encoding that is mostly its rank.

    Standardising alone would crowd most of its values together. A part of the standardised value
    stays in, so that a value beyond all that training saw is still told apart.
    """
    known = values[:: len(values) // _RANKED_ROWS + 1]
    known = np.sort(known[np.abs(standardised(column, known)) < MAX_DEVIATIONS])
    scaled = standardised(column, known)
    if len(np.unique(scaled)) < 3:
        return
    normed = (scaled - scaled.mean()) / scaled.std()
    if abs(np.mean(normed**3)) < _SKEWNESS and np.mean(normed**4) < _KURTOSIS:
        return
    is_other = known != known[len(known) // 2]
    levels = np.linspace(0, 1, _KNOTS)
    knots = np.unique([np.quantile(v, levels, method="lower") for v in (known, known[is_other])])
    ranks = (np.searchsorted(known, knots) + np.searchsorted(known, knots, "right")).astype(float)
    ranks /= np.interp(known, knots, ranks).std()
    slope = 0.5 / scaled.std()
    mixed = np.interp(known, knots, ranks) + slope * scaled
    departure = np.sqrt(np.mean((mixed[is_other] - np.median(mixed)) ** 2))
    scale = max(mixed.std(), departure / _TYPICAL_DEPARTURE)
    ranks = (ranks - mixed.mean()) / scale
    column.update(knots=knots.tolist(), ranks=ranks.tolist(), slope=float(slope / scale))


def _ninth_decile(departures: NDArray[Any]) -> float:
    """Counting each distinct value once as well keeps out a common code such as 999999.

    This reorders ``departures``.
    """
    departures.sort()
    both = departures, departures[np.append(True, departures[1:] != departures[:-1])]
    return float(min(np.quantile(v, 0.9, method="lower", overwrite_input=True) for v in both))
