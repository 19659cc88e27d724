"""Turns a sheet's cells into numbers or text, whichever way they were written."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainables.data.sheet import Sheet
from trainables.data.spool import IN_MEMORY, Kept, Spool
from trainables.errors import InputError, shown

MISSING = ("nan", "null", "n/a", "#n/a", "<na>", "?")
"""These lower-case spellings stand for an empty cell."""
_MISSING_NUMBER = (*MISSING, "na", "none", "-", "–", "—", ".", "--")
"""This is a tuple because creating the first Arrow array imports pandas."""
_THOUSANDS_POINT = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"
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


def as_names(cells: pa.ChunkedArray, format_1: bool, lower: bool = False) -> pa.Array:
    """Return the cells as text, without the ".0" that pandas adds to integers in a column with
    gaps. Three zeros stay, because ``5,000`` and ``5.000`` may be thousands."""
    texts, codes = _distinct(cells)
    zeros = "0+" if format_1 else "(0|00|0000+)"
    names = pc.replace_substring_regex(_tidy(texts), rf"^(-?\d+)[.,]{zeros}$", r"\1")
    return (pc.utf8_lower(names) if lower else names).take(codes)


def _tidy(texts: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(pc.utf8_normalize(texts, "NFKC"))
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(["", *MISSING])), None, text)


class Numbers:
    """Reads one sheet's columns as numbers, and decides each one's decimal mark."""

    def __init__(
        self,
        sheet: Sheet,
        decimal: str | None,
        usual: Mapping[str, str] | None = None,
        format_1: bool = False,
        spool: Spool = IN_MEMORY,
    ) -> None:
        """``usual`` has the marks that these columns had in training. They settle cells such as
        ``2.500``, unless this sheet shows that it was written with other marks."""
        self._sheet, self._decimal, self._format_1 = sheet, decimal, format_1
        self._usual, self._spool = usual or {}, spool
        self._read: dict[str, list[Kept]] = {}
        self.marks: dict[str, str] = {}
        """These are the marks of the columns whose values depend on one. Presets are obeyed."""
        self.lost: dict[str, int] = {}
        """This counts each column's cells of ``###``, which are read as empty."""

    def read(self, column: str) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the values (NaN where there is no number) and a mask of the non-numeric cells."""
        if column not in self._read:
            self._read[column] = [*map(self._spool.keep, self._parse(column))]
        values, non_numeric = self._read[column]
        return values[:], non_numeric[:]

    def require(self, column: str, other_remedy: str = _LIST_COLUMN_HINT) -> NDArray[Any]:
        """Return the values of a column that must be numbers. They are not kept for later."""
        values, non_numeric = self.read(column) if column in self._read else self._parse(column)
        self._read.pop(column, None)
        bad = np.flatnonzero(non_numeric | (np.abs(values) > 1e150))
        if len(bad):
            cell = self._sheet.table[column][bad[0]].as_py()
            mark = ", with decimal commas (see data.decimal)" * (self.marks.get(column) == ",")
            raise InputError(
                f"{self._sheet.locate(bad[0])}: column {shown(column)} holds numbers{mark}, but "
                f"this cell is {shown(cell)}. Mend or empty it{other_remedy}."
            )
        return values

    def has_thousands_points(self, column: str) -> bool:
        """Return whether some cell is like ``2.500``, and was read as thousands."""
        if self.marks.get(column) != ",":
            return False
        return bool(pc.any(pc.match_substring_regex(self._text(column), _THOUSANDS_POINT)).as_py())

    def _text(self, column: str) -> pa.ChunkedArray:
        return self._sheet.table[column].cast(pa.string())

    def _parse(self, column: str) -> tuple[NDArray[Any], NDArray[Any]]:
        cells, is_text = self._sheet.table[column], self._sheet.is_text(column)
        mark = self._decimal or self.marks.get(column)
        if not is_text or (mark != "," and self._sheet.delimiter in (",", None)):
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                # Try a few cells first, because Arrow is slow to fail on a whole column.
                cells[:64].cast(pa.float64(), safe=False)
                values = cells.cast(pa.float64(), safe=False).to_numpy()
                if not is_text or mark or self._format_1 or self._settle_points(column):
                    return values, np.zeros(len(cells), bool)
        text, codes = _unformatted(cells)
        # A spreadsheet saves ### for a number that it could not show, and the value is then lost.
        is_lost = pc.match_substring_regex(text, "^###+$").fill_null(False)
        if not self._format_1 and (lost := int(np.asarray(is_lost)[codes].sum())):
            text, self.lost[column] = pc.if_else(is_lost, None, text), lost
        if mark := mark or self._decimal_mark(column, text, codes):
            self.marks[column] = mark
        fits = pc.match_substring_regex(text, _NUMBER[mark or "."])
        plain = pc.replace_substring(pc.if_else(fits, text, None), ",."[mark == ","], "")
        values = pc.replace_substring(plain, ",", ".").cast(pa.float64())
        return np.asarray(values)[codes], ~np.asarray(fits.fill_null(True))[codes]

    def _settle_points(self, column: str) -> bool:
        """Note a decimal point in a column of plain numbers. Return False if it is in doubt."""
        for cells in (self._text(column)[:64], self._text(column)):
            pointed = cells.filter(pc.match_substring(cells, "."))
            if pc.all(pc.match_substring_regex(pointed, _THOUSANDS_POINT)).as_py() is False:
                self.marks[column] = "."
                return True
        return not len(pointed)

    def _decimal_mark(self, column: str, text: pa.Array, codes: NDArray[Any]) -> str | None:
        """Infer the mark from the column, from training or from the rest of the sheet."""
        counts, ambiguous = _decimal_evidence(text, codes)
        if any(counts.values()):
            return max(counts, key=counts.__getitem__)
        if not pc.any(ambiguous).as_py():
            return None
        evident = self._evident_marks
        if column in self._usual and all(evident.get(c, m) == m for c, m in self._usual.items()):
            return self._usual[column]
        if len(marks := set(evident.values())) == 1:
            return marks.pop()
        is_european = self._sheet.delimiter == ";" or (marks and not self._format_1)
        doubtful = pc.and_(
            ambiguous, pc.match_substring_regex(text, "[,.]" if is_european else ",")
        )
        if not pc.any(doubtful).as_py():
            return "."
        row = pc.index(doubtful.take(codes), True).as_py()
        cell = text[codes[row]].as_py()
        raise InputError(
            f"{self._sheet.locate(row)}: {shown(cell)} in column {shown(column)} "
            'could be thousands or a decimal. Set data.decimal to "." or ",".'
        )

    @cached_property
    def _evident_marks(self) -> dict[str, str]:
        """Return the mark of each column that shows one. A stray number among words shows none."""
        marks = {}
        for column in filter(self._sheet.is_text, self._sheet.table.column_names):
            text, codes = _unformatted(self._sheet.table[column])
            counts, _ = _decimal_evidence(text, codes)
            numeric = pc.match_substring_regex(text, "|".join(_NUMBER.values()))
            if any(counts.values()) and (self._format_1 or pc.mean(numeric).as_py() > 0.5):
                marks[column] = max(counts, key=counts.__getitem__)
        return marks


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


def as_number(text: str) -> float | None:
    """Return the value of a plain decimal number, or None for any other text."""
    return float(text) if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text) else None


def is_number(text: str) -> bool:
    return any(re.match(pattern, text) for pattern in _NUMBER.values())
