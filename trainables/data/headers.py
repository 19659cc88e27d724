"""Finds a table's header below any titles, and a row of totals below its data."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, zip_longest

import pyarrow.compute as pc

from trainables.data.cells import MISSING, as_number, is_number
from trainables.data.files import suffix_of
from trainables.data.media import kind_of
from trainables.data.settings import DataSettings
from trainables.data.sheet import Sheet
from trainables.errors import InputError, shown

SAMPLE_ROWS = 200
Row = tuple[int, list[str]]
_TOTALS = ("total", "totals", "grand total", "sum", "average")


def find_header(name: str, rows: Sequence[Row], width: int, settings: DataSettings) -> Row:
    """Return the number of the last row above the data, and the columns' names."""
    # A spreadsheet pads its title rows to the table's width, so count only non-empty cells.
    used = len({index for _, row in rows for index, cell in enumerate(row[:width]) if cell})
    for place, (number, row) in enumerate(rows):
        if settings.header is False and len(row) == width and sum(map(bool, row)) > (width > 1):
            return number - 1, [f"column {index + 1}" for index in range(width)]
        if sum(map(bool, row)) >= max(min(2, width), used - 1):
            if len(row) > width and not any(row[width:]):
                row = row[:width]
            body = [cells for _, cells in rows[place + 1 :]]
            if settings.header is None and not settings.format_1 and _is_data(row, body):
                raise InputError(
                    f"{name}, row {number}: looks like data, not a header: {shown(row)}. Add a row "
                    "of names, or set data.header to false to number the columns, or to true if "
                    "these are their names."
                )
            return number, row + [""] * (width - len(row)) * (used <= len(row))
    raise InputError(f"{name}: no header row found. Each column needs a name.")


def _is_data(row: list[str], body: list[list[str]]) -> bool:
    """Return whether the row's cells fit in their columns, and none stands out as a name."""
    numbers = [value for value in map(as_number, row) if value is not None]
    counts_columns = numbers in (list(range(len(numbers))), list(range(1, len(numbers) + 1)))
    rises = all(a < b for a, b in pairwise(numbers))  # as years and wavelengths do
    if len(numbers) > 1 and (counts_columns or (rises and len(numbers) > 5)):
        return False
    fits = False
    for cell, column in zip(row, zip_longest(*body, fillvalue=""), strict=False):
        values = Counter(value for value in column if value)
        if not cell or not values or cell.lower() in (*MISSING, "na"):
            continue
        is_numeric = sum(n for value, n in values.items() if is_number(value)) > values.total() / 2
        if is_number(cell) if is_numeric else cell in values or kind_of(suffix_of(cell)):
            fits = True
        elif is_numeric or min(values.values()) > 2:
            return False
    return fits


def without_totals(sheet: Sheet, format_1: bool) -> Sheet:
    """Drop a last row that has a heading such as Total, and otherwise only numbers."""
    heading, *cells = (column[-1].as_py() or "" for column in sheet.table.columns)
    is_totals = heading.lower().rstrip(":") in _TOTALS
    is_totals &= pc.index(sheet.table[0], heading).as_py() == len(sheet) - 1
    has_words = any(cell[:1].isalpha() for cell in cells)
    if not is_totals or (has_words and not format_1):
        return sheet
    note = f"{sheet.locate(len(sheet) - 1)}: is left out, as a row of totals."
    return replace(sheet, table=sheet.table[:-1], origins=sheet.origins[:-1], notes=(note,))
