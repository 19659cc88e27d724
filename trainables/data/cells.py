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
"""Spellings of an empty cell, in lower case."""
_MISSING_NUMBER = (*MISSING, "na", "none", "-", "–", "—", ".", "--")
"""Not an Arrow array, for making the first of those imports pandas."""
_LIST_IT = ", or list the column under data.categorical or data.ignore"
_NUMBER = {
    ".": r"^[-+]?(([1-9]\d{0,2}(,\d{3})+|\d+)(\.\d*)?|\.\d+)([eE][-+]?\d+)?$",
    ",": r"^[-+]?(([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d*)?|,\d+)([eE][-+]?\d+)?$",
}


def _distinct(cells: pa.ChunkedArray) -> tuple[pa.Array, NDArray[Any]]:
    """A column's different texts, null among them, in order of first appearance, and each cell's
    number in that list. Text is slow to tidy, and most columns have far fewer texts than cells."""
    encoded = cells.cast(pa.string()).dictionary_encode("encode").combine_chunks()
    return encoded.dictionary, encoded.indices.to_numpy()


def as_text(cells: pa.ChunkedArray) -> pa.Array:
    """Trimmed text, null where the cell is empty."""
    texts, codes = _distinct(cells)
    return _tidy(texts).take(codes)


def as_names(cells: pa.ChunkedArray, lower: bool = False) -> pa.Array:
    """As text, less the ".0" that pandas or a spreadsheet adds to 3 in a column with gaps."""
    texts, codes = _distinct(cells)
    names = pc.replace_substring_regex(_tidy(texts), r"^(-?\d+)[.,]0+$", r"\1")
    return (pc.utf8_lower(names) if lower else names).take(codes)


def _tidy(texts: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(pc.utf8_normalize(texts, "NFKC"))
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(["", *MISSING])), None, text)


class Numbers:
    """Reads one sheet's columns as numbers, settling what its commas and points mean."""

    def __init__(self, sheet: Sheet, decimal: str | None) -> None:
        self._sheet, self._decimal = sheet, decimal
        self._read: dict[str, tuple[NDArray[Any], NDArray[Any]]] = {}

    def read(self, column: str) -> tuple[NDArray[Any], NDArray[Any]]:
        """The values, NaN where there is none, and a mask of the cells that hold other text."""
        if column not in self._read:
            self._read[column] = self._parse(column)
        return self._read[column]

    def require(self, column: str, other_remedy: str = _LIST_IT) -> NDArray[Any]:
        values, other = self.read(column)
        bad = np.flatnonzero(other | (np.abs(values) > 1e150))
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
                cells[:64].cast(pa.float64(), safe=False)  # Arrow fails slowly, cell by cell
                values = cells.cast(pa.float64(), safe=False).to_numpy()
                return values, np.zeros(len(cells), bool)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                pass
        text, codes = _bare(cells)
        mark = self._decimal or self._mark(column, text, codes)
        fits = pc.match_substring_regex(text, _NUMBER[mark])
        plain = pc.replace_substring(pc.if_else(fits, text, None), ",."[mark == ","], "")
        values = pc.replace_substring(plain, ",", ".").cast(pa.float64())
        return np.asarray(values)[codes], ~np.asarray(fits.fill_null(True))[codes]

    def _mark(self, column: str, text: pa.Array, codes: NDArray[Any]) -> str:
        """The decimal mark, from the column's own cells or else from the rest of the sheet."""
        counts, either = _evidence(text, codes)
        if any(counts.values()):
            return max(counts, key=counts.__getitem__)
        marks = ",." if self._sheet.delimiter == ";" else ","
        doubtful = pc.and_(either, pc.match_substring_regex(text, f"[{marks}]"))
        if not pc.any(either).as_py():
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
        counts = [_evidence(*_bare(cells))[0] for cells in columns]
        return [mark for mark in _NUMBER if any(count[mark] for count in counts)]


def _bare(cells: pa.ChunkedArray) -> tuple[pa.Array, NDArray[Any]]:
    """As `_distinct`, without the currency signs, spacing and typography of a formatted number."""
    texts, codes = _distinct(cells)
    lower = pc.utf8_lower(text := _tidy(texts))
    text = pc.if_else(pc.is_in(lower, pa.array(_MISSING_NUMBER)), None, text)
    for word, number in (("true", "1"), ("false", "0")):
        text = pc.if_else(pc.equal(lower, word), number, text)
    text = pc.replace_substring_regex(text, r"[\p{Sc}\p{Zs}'’]", "")
    text = pc.replace_substring_regex(text, r"^\((.*)\)$|^−(.*)$|^(.*\d)-$", r"-\1\2\3")
    return pc.replace_substring_regex(text, "%$", "e-2"), codes


def _evidence(text: pa.Array, codes: NDArray[Any]) -> tuple[dict[str, int], pa.Array]:
    """How many cells fit only one decimal mark, and which texts have a mark yet fit both."""
    point, comma = (pc.match_substring_regex(text, pattern) for pattern in _NUMBER.values())
    only = {".": pc.and_not(point, comma), ",": pc.and_not(comma, point)}
    either = pc.and_(pc.and_(point, comma), pc.match_substring_regex(text, "[.,]"))
    return {mark: pc.sum(mask.take(codes)).as_py() or 0 for mark, mask in only.items()}, either
