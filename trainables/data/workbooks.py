"""Reads one worksheet of an Excel workbook."""

from typing import Any

import numpy as np
import pyarrow as pa

from trainables.data.files import File
from trainables.data.headers import SAMPLE_ROWS, find_header
from trainables.data.settings import DataSettings
from trainables.data.sheet import Sheet
from trainables.errors import InputError, choices


def read_workbook(name: str, file: File, settings: DataSettings) -> Sheet:
    """Read the cells as text, as from CSV. A formula gives the value that was last saved."""
    rows = [
        (number, row)
        for number, row in enumerate(_worksheet(name, file, settings), 1)
        if any(cell != "" for cell in row)
    ]
    sample = [(number, list(map(_text, row))) for number, row in rows[:SAMPLE_ROWS]]
    width = len(rows[0][1])
    header, names = find_header(name, sample, width, settings)
    body = [(number, row) for number, row in rows if number > header]
    columns, titles, typed = [], [], set()
    for index, title in enumerate(names):
        cells = [row[index] for _, row in body]
        if title or any(cell != "" for cell in cells):
            titles.append(title or f"unnamed {index + 1}")
            columns.append(pa.array([_text(cell) or None for cell in cells], pa.string()))
            if all(cell == "" or type(cell) in (int, float) for cell in cells):
                typed.add(titles[-1])
    numbers = np.array([number for number, _ in body])
    return Sheet(name, pa.table(columns, titles), numbers, typed=frozenset(typed))


def _worksheet(name: str, file: File, settings: DataSettings) -> list[list[Any]]:
    # An export's own environment has no need of this library.
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(file.open())
        sheets = {n: book.get_sheet_by_name(n, load_merged_cells=False) for n in book.sheet_names}
    except CalamineError as error:
        raise InputError(f"{name}: can't be read as a workbook: {error}") from None
    filled = [title for title, sheet in sheets.items() if sheet.height]
    if not filled:
        raise InputError(f"{name}: has no rows.")
    title = filled[0] if len(filled) == 1 and not settings.sheet else settings.sheet
    if title not in filled:
        raise InputError(f"{name}: data.sheet should name a worksheet. {choices(title, filled)}")
    return sheets[title].to_python(skip_empty_area=False)


def _text(cell: Any) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()
