"""Turns a table's cells into a numeric matrix, by encodings that were fitted before."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainables.data.cells import Numbers, as_names, as_number, as_text
from trainables.data.dataset import category_layout, column_width
from trainables.data.dates import read_dates
from trainables.data.sheet import Sheet
from trainables.errors import InputError, shown

MAX_DEVIATIONS = 8.0
_ROWS_AT_ONCE = 8192

Column = dict[str, Any]
"""An encoding holds ``name``, and either ``categories`` and ``one_hot``, or ``mean``, ``scale``,
``flag_missing``, ``decimal`` and ``thousands_points``. A date has ``periods`` and ``day_first`` in
place of the last two, and a skewed number has ``knots``, ``ranks`` and ``slope`` too. Free text has
only ``text``."""


class UnseenCategories(UserWarning):
    pass


class RowEncoder:
    """Encodes the blocks of one new input as training did, and counts unseen categories."""

    def __init__(
        self, columns: Sequence[Column], decimal: str | None, day_first: bool | None, format_1: bool
    ) -> None:
        self._columns, self._decimal, self._format_1 = columns, decimal, format_1
        self._day_first = defaultdict[str, bool | None](lambda: day_first)
        self._marks: dict[str, str] = {}
        self._unseen: Counter[str] = Counter()
        self._example = ""

    def encode(self, sheet: Sheet) -> NDArray[Any]:
        names = [sheet.require(column["name"], "the model") for column in self._columns]
        reader = Numbers(sheet, self._decimal, usual_marks(self._columns, names), self._format_1)
        reader.marks, cells = self._marks, []  # so later blocks are read as the first was
        for column, name in zip(self._columns, names, strict=True):
            if "text" in column:
                cells.append(np.zeros(len(sheet)))
                continue
            if "periods" in column:
                given, usual = self._day_first[name], column["day_first"]
                days, self._day_first[name] = read_dates(sheet, name, given, usual)
                cells.append(days)
                continue
            if "categories" not in column:
                cells.append(reader.require(name, ""))
                continue
            text = category_names(sheet, name, column["categories"], self._format_1)
            cells.append(category_codes(column, text))
            if len(unseen := np.flatnonzero((cells[-1] < 0) & np.asarray(text.is_valid()))):
                self._unseen[name] += len(unseen)
                example = f"{shown(text[unseen[0]].as_py())} at {sheet.locate(unseen[0])}"
                self._example = self._example or example
        return build_matrix(self._columns, cells)

    def texts(self, sheet: Sheet) -> list[pa.Array]:
        names = (sheet.require(c["name"], "the model") for c in self._columns if "text" in c)
        return [free_text(sheet, name) for name in names]

    def warn_of_unseen(self) -> None:
        if self._unseen:
            where = ", ".join(f"{n:,} in {shown(name)}" for name, n in self._unseen.most_common(8))
            message = (
                f"{self._unseen.total():,} cell(s) held a category that training never saw, and "
                f"were taken as empty: {where}. The first is {self._example}."
            )
            warnings.warn(message, UnseenCategories, stacklevel=2)


def free_text(sheet: Sheet, name: str) -> pa.Array:
    """Return a column's text with single spaces, so that line endings and padding don't count."""
    text = as_text(sheet.table[name]).cast(pa.large_string())
    return pc.replace_substring_regex(text, r"\s+", " ").fill_null("")


def usual_marks(columns: Sequence[Column], names: Sequence[str]) -> dict[str, str]:
    return {n: c["decimal"] for c, n in zip(columns, names, strict=True) if c.get("decimal")}


def category_names(sheet: Sheet, name: str, known: Sequence[str], format_1: bool) -> pa.Array:
    """Return a column's categories in lower case, restoring codes that became numbers.

    pandas, JSON and spreadsheets turn the code ``01`` into 1, and ``1.10`` into 1.1.
    """
    text = as_names(sheet.table[name], format_1, lower=True)
    by_value = defaultdict(list)
    for category in () if format_1 else known:
        if (value := as_number(category)) is not None:
            by_value[value].append(category)
    if not by_value:
        return text
    encoded, is_text = text.dictionary_encode(), sheet.is_text(name)
    spellings = encoded.dictionary.to_pylist()
    for index, spelling in enumerate(spellings):
        value = as_number(spelling)
        matches = [] if value is None else by_value.get(value, [])
        if not matches or (is_text and (spelling in matches or spelling != f"{value:.0f}")):
            continue
        if len(matches) > 1:
            raise InputError(
                f"{sheet.locate(pc.index(text, spelling).as_py())}: {spelling} in column "
                f"{shown(name)} could be the code {' or '.join(map(shown, matches))}. Give the "
                "column as text, spelt as in training."
            )
        spellings[index] = matches[0]
    return pa.array(spellings, pa.string()).take(encoded.indices)


def category_codes(column: Column, text: pa.Array) -> NDArray[Any]:
    """Return each cell's index among the column's categories, or -1 if it isn't one of them."""
    return pc.index_in(text, pa.array(column["categories"], pa.string())).fill_null(-1).to_numpy()


def build_matrix(columns: Sequence[Column], cells: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Build the matrix in blocks of rows, so that a block stays in the CPU cache across columns."""
    *starts, width = accumulate(map(column_width, columns), initial=0)
    matrix = np.zeros((len(cells[0]), width), np.float32)
    for first in range(0, len(matrix), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        for column, start, values in zip(columns, starts, cells, strict=True):
            _encode(column, values[rows], matrix[rows, start:])
    return matrix


def standardised(column: Column, values: NDArray[Any]) -> NDArray[Any]:
    scaled = (values - column["mean"]) / column["scale"]
    return scaled.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS, out=scaled)


def _encode(column: Column, values: NDArray[Any], out: NDArray[Any]) -> None:
    """Write standardised numbers or one-hot codes into the first columns of the zeroed ``out``."""
    if "text" in column:
        return
    if "categories" in column:
        one_hot, base = category_layout(column)
        common, rare = np.flatnonzero((values >= 0) & (values < one_hot)), values >= one_hot
        out[common, values[common]] = 1
        for place, digits in enumerate(np.divmod(values[rare] - one_hot, base) if base else ()):
            out[rare, one_hot + place * base + digits] = 1
        return
    scaled, missing = standardised(column, values), np.isnan(values)
    if "knots" in column:
        scaled = np.interp(values, column["knots"], column["ranks"]) + column["slope"] * scaled
    scaled[missing] = 0
    out[:, 0] = scaled
    if column["flag_missing"]:
        out[:, 1] = missing
    for index, period in enumerate(column.get("periods", ())):
        start, angles = 1 + column["flag_missing"] + 2 * index, 2 * np.pi * values / period
        out[:, start : start + 2] = np.nan_to_num(np.stack([np.sin(angles), np.cos(angles)], 1))
