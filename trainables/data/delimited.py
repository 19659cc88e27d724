"""Reads CSV as people save it: any common separator, titles above the header, blank rows."""

import csv
import functools
import io
from collections import Counter
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from trainables.data.sheet import Sheet
from trainables.errors import InputError, shown

# Commas come last, for a semicolon file with decimal commas splits evenly on them too.
_DELIMITERS = "\t;|,"
_SAMPLE_ROWS = 200


def read_delimited(name: str, content: bytes) -> Sheet:
    """Every cell comes back as trimmed text, or null where it is empty."""
    try:
        lines = list(islice(io.TextIOWrapper(io.BytesIO(content), "utf-8-sig"), _SAMPLE_ROWS))
        delimiter, header_row, names = _find_header(name, lines)
        body, row_numbers = _read_body(name, content, delimiter, header_row, len(names))
    except (UnicodeDecodeError, pa.ArrowInvalid, csv.Error) as error:
        raise InputError(f"{name}: not CSV in UTF-8 ({error}). Save it as 'CSV UTF-8'.") from None
    columns = {
        index: cells
        for index, cells in enumerate(map(_tidy, body.columns))
        if names[index] or cells.null_count < len(cells)
    }
    table = pa.table(list(columns.values()), [names[i] or f"unnamed {i + 1}" for i in columns])
    filled = functools.reduce(pc.or_, map(pc.is_valid, table.columns))
    table, row_numbers = table.filter(filled), row_numbers[np.asarray(filled)]
    count = table.num_rows - _ends_in_totals(table)
    return Sheet(name, table.slice(0, count), row_numbers[:count], delimiter)


def _ends_in_totals(table: pa.Table) -> bool:
    """A spreadsheet's row of sums would pass for an unlabelled example, and skew every scale."""
    first = table.column(0)
    word = (first[-1].as_py() or "") if len(first) else ""
    is_heading = word.lower().rstrip(":") in ("total", "totals", "grand total", "sum", "average")
    return bool(is_heading and pc.index(first, word).as_py() == len(first) - 1)


def _find_header(name: str, lines: list[str]) -> tuple[str, int, list[str]]:
    """The separator, the header's row number and its cells."""
    layouts = []
    for delimiter in _DELIMITERS:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        rows = [(number, row) for number, row in rows if any(row)]
        widths = Counter(len(row) for _, row in rows if len(row) > 1)
        if widths:
            [(width, count)] = widths.most_common(1)
            layouts.append((count / len(rows), delimiter, width, rows))
    if not layouts and len(names := [line.strip() for line in lines if line.strip()]) > 1:
        return ",", [line.strip() for line in lines].index(names[0]) + 1, [names[0].strip('"')]
    if not layouts:
        raise InputError(
            f"{name}: no table found. Expected a header row and columns separated by commas, "
            "semicolons, tabs or bars."
        )
    evenest = max(layout[0] for layout in layouts)
    _, delimiter, width, rows = next(layout for layout in layouts if layout[0] >= 0.8 * evenest)
    # A spreadsheet pads its title rows to the table's width, so go by the cells in use.
    used = len({index for _, row in rows for index, cell in enumerate(row[:width]) if cell})
    for number, row in rows:
        if sum(map(bool, row)) >= max(2, used - 1):
            if len(row) > width and not any(row[width:]):
                row = row[:width]
            return delimiter, number, row + [""] * (width - len(row)) * (used <= len(row))
    raise InputError(f"{name}: no header row found. Each column needs a name.")


def _read_body(
    name: str, content: bytes, delimiter: str, header_row: int, width: int
) -> tuple[pa.Table, np.ndarray]:
    skipped: list[pyarrow.csv.InvalidRow] = []

    def skip(row: pyarrow.csv.InvalidRow) -> str:
        skipped.append(row)
        return "skip"

    columns = [str(index) for index in range(width)]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        # Rows are only numbered on one thread.
        pyarrow.csv.ReadOptions(
            use_threads=False, skip_rows=header_row, column_names=columns, block_size=1 << 24
        ),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=skip,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(columns, pa.string())),
    )
    for row in skipped:
        if row.text.replace(delimiter, "").strip():
            raise InputError(
                f"{name}, row {row.number}: has {row.actual_columns} cells where the header, "
                f"row {header_row}, has {width}: {shown(row.text)}"
            )
    numbers = np.arange(table.num_rows + len(skipped)) + header_row + 1
    numbers = np.setdiff1d(numbers, [row.number for row in skipped])
    for cells in table.columns if b'"' in content and width > 1 else ():
        swallowed = pc.and_(
            pc.match_substring(cells, "\n"),
            pc.greater_equal(pc.count_substring(cells, delimiter), width - 1),
        )
        rows = np.flatnonzero(swallowed)
        for row in rows:
            lines = cells[row].as_py().splitlines()
            if len(lines) > 2 and all(line.count(delimiter) == width - 1 for line in lines[1:-1]):
                raise InputError(
                    f"{name}, row {numbers[row]}: a cell opens a quote that runs on over "
                    f"{len(lines) - 1} more row(s). Close or remove it."
                )
    return table, numbers


def _tidy(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    # Quotes survive parsing when a space follows the separator.
    cells = pc.utf8_trim(pc.utf8_trim_whitespace(cells), '"')
    return pc.if_else(pc.equal(cells, ""), None, cells)
