"""Turns a sheet's cells into numbers or text, whichever way they were written."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainables.data.sheet import Sheet
from trainables.errors import InputError, shown

MISSING = ("nan", "null", "n/a", "#n/a", "<na>", "?")
"""These lower-case spellings stand for an empty cell."""
_MISSING_NUMBER = (*MISSING, "na", "none", "-", "–", "—", ".", "--")
"""This is a tuple because creating the first Arrow array imports pandas."""
_LIST_COLUMN_HINT = ", or list the column under data.categorical or data.ignore"
_NUMBER = {
    ".": r"^[-+]?(([1-9]\d{0,2}(,\d{3})+|\d+)(\.\d*)?|\.\d+)([eE][-+]?\d+)?$",
    ",": r"^[-+]?(([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d*)?|,\d+)([eE][-+]?\d+)?$",
}


def _distinct(cells: pa.ChunkedArray) -> tuple[pa.Array, NDArray[Any]]:
    """Return a column's distinct texts, null included, and each cell's index among them.

    The texts are in order of first appearance. Cleaning text is slow, and most columns have far
    fewer distinct texts than cells.
    """
    encoded = cells.cast(pa.string()).dictionary_encode("encode").combine_chunks()
    return encoded.dictionary, encoded.indices.to_numpy()


def as_text(cells: pa.ChunkedArray) -> pa.Array:
    """Return the cells as trimmed text, with null where a cell is empty."""
    texts, codes = _distinct(cells)
    return _tidy(texts).take(codes)


def as_names(cells: pa.ChunkedArray, lower: bool = False) -> pa.Array:
    """Return the cells as text, without the ".0" that pandas or a spreadsheet adds to integers in a
    column with missing values."""
    texts, codes = _distinct(cells)
    names = pc.replace_substring_regex(_tidy(texts), r"^(-?\d+)[.,]0+$", r"\1")
    return (pc.utf8_lower(names) if lower else names).take(codes)


def _tidy(texts: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(pc.utf8_normalize(texts, "NFKC"))
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(["", *MISSING])), None, text)


class Numbers:
    """Reads one sheet's columns as numbers, inferring the decimal mark if none is given."""

    def __init__(self, sheet: Sheet, decimal: str | None) -> None:
        self._sheet, self._decimal = sheet, decimal
        self._read: dict[str, tuple[NDArray[Any], NDArray[Any]]] = {}

    def read(self, column: str) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the values (NaN where there is no number) and a mask of the non-numeric cells."""
        if column not in self._read:
            self._read[column] = self._parse(column)
        return self._read[column]

    def require(self, column: str, other_remedy: str = _LIST_COLUMN_HINT) -> NDArray[Any]:
        values, non_numeric = self.read(column)
        bad = np.flatnonzero(non_numeric | (np.abs(values) > 1e150))
        if len(bad):
            cell = self._sheet.table[column][bad[0]].as_py()
            raise InputError(
                f"{self._sheet.locate(bad[0])}: column {shown(column)} holds numbers, but this "
                f"cell is {shown(cell)}. Mend or empty it{other_remedy}."
            )
        return values

    def _parse(self, column: str) -> tuple[NDArray[Any], NDArray[Any]]:
        cells = self._sheet.table[column]
        is_text = cells.type in (pa.string(), pa.large_string())
        if not is_text or (self._decimal != "," and self._sheet.delimiter in (",", None)):
            try:
                # Try a few cells first, because Arrow is slow to fail on a whole column.
                cells[:64].cast(pa.float64(), safe=False)
                return cells.cast(pa.float64(), safe=False).to_numpy(), np.zeros(len(cells), bool)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                pass
        text, codes = _unformatted(cells)
        mark = self._decimal or self._decimal_mark(column, text, codes)
        fits = pc.match_substring_regex(text, _NUMBER[mark])
        plain = pc.replace_substring(pc.if_else(fits, text, None), ",."[mark == ","], "")
        values = pc.replace_substring(plain, ",", ".").cast(pa.float64())
        return np.asarray(values)[codes], ~np.asarray(fits.fill_null(True))[codes]

    def _decimal_mark(self, column: str, text: pa.Array, codes: NDArray[Any]) -> str:
        """Infer the decimal mark from the column's cells, or else from the rest of the sheet."""
        counts, ambiguous = _decimal_evidence(text, codes)
        if any(counts.values()):
            return max(counts, key=counts.__getitem__)
        marks = ",." if self._sheet.delimiter == ";" else ","
        doubtful = pc.and_(ambiguous, pc.match_substring_regex(text, f"[{marks}]"))
        if not pc.any(ambiguous).as_py():
            return "."
        if len(self._sheet_marks) == 1:
            return self._sheet_marks[0]
        if not pc.any(doubtful).as_py():
            return "."
        row = pc.index(doubtful.take(codes), True).as_py()
        cell = text[codes[row]].as_py()
        raise InputError(
            f"{self._sheet.locate(row)}: {shown(cell)} in column {shown(column)} "
            'could be thousands or a decimal. Set data.decimal to "." or ",".'
        )

    @cached_property
    def _sheet_marks(self) -> list[str]:
        columns = [c for c in self._sheet.table.columns if c.type == pa.string()]
        counts = [_decimal_evidence(*_unformatted(cells))[0] for cells in columns]
        return [mark for mark in _NUMBER if any(count[mark] for count in counts)]


def _unformatted(cells: pa.ChunkedArray) -> tuple[pa.Array, NDArray[Any]]:
    """Return `_distinct` of the cells, with currency signs and other number formatting removed."""
    texts, codes = _distinct(cells)
    lower = pc.utf8_lower(text := _tidy(texts))
    text = pc.if_else(pc.is_in(lower, pa.array(_MISSING_NUMBER)), None, text)
    for word, number in (("true", "1"), ("false", "0")):
        text = pc.if_else(pc.equal(lower, word), number, text)
    text = pc.replace_substring_regex(text, r"[\p{Sc}\p{Zs}'’]", "")
    text = pc.replace_substring_regex(text, r"^\((.*)\)$|^−(.*)$|^(.*\d)-$", r"-\1\2\3")
    return pc.replace_substring_regex(text, "%$", "e-2"), codes


def _decimal_evidence(text: pa.Array, codes: NDArray[Any]) -> tuple[dict[str, int], pa.Array]:
    """Count the cells that fit only one decimal mark, and mask the texts with an ambiguous mark."""
    point, comma = (pc.match_substring_regex(text, pattern) for pattern in _NUMBER.values())
    only = {".": pc.and_not(point, comma), ",": pc.and_not(comma, point)}
    ambiguous = pc.and_(pc.and_(point, comma), pc.match_substring_regex(text, "[.,]"))
    return {mark: pc.sum(mask.take(codes)).as_py() or 0 for mark, mask in only.items()}, ambiguous
