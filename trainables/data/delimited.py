"""Reads CSV files with any common separator, allowing titles above the header and blank rows."""

import csv
import functools
import io
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from trainables.data.files import File
from trainables.data.sheet import Sheet
from trainables.errors import InputError, shown

# Commas come last, because a semicolon file with decimal commas splits evenly on them too.
_DELIMITERS = "\t;|,"
_SAMPLE_ROWS = 200
BLOCK_BYTES = 1 << 22
"""CSV is parsed in blocks of this size, so no row may be longer."""
_recent_options: deque[pyarrow.csv.ParseOptions] = deque(maxlen=8)
"""This keeps the options alive after their readers close, because the process aborts if one of
Arrow's threads frees a row handler while Python exits."""


def read_delimited(name: str, file: File) -> Sheet:
    """Read a whole CSV file, with every cell as trimmed text, or null where it is empty."""
    with _as_csv(name):
        header = _Header.of(name, file)
        tables, numbers = zip(*_blocks(name, file, header), strict=True)
    body = pa.concat_tables(tables)
    return _sheet(name, header, header.used(body), body, np.concatenate(numbers), is_last=True)


def stream_delimited(name: str, file: File) -> Iterator[Sheet]:
    """Yield the rows that `read_delimited` would return, one block at a time."""
    with _as_csv(name):
        header = _Header.of(name, file)
        blocks = _blocks(name, file, header)
        block = next(blocks)
        used = header.used(block[0])
        for following in blocks:
            yield _sheet(name, header, used, *block, is_last=False)
            block = following
        yield _sheet(name, header, used, *block, is_last=True)


@contextmanager
def _as_csv(name: str) -> Iterator[None]:
    try:
        yield
    except (UnicodeDecodeError, pa.ArrowInvalid, csv.Error) as error:
        raise InputError(f"{name}: not CSV in UTF-8 ({error}). Save it as 'CSV UTF-8'.") from None


@dataclass(frozen=True)
class _Header:
    delimiter: str
    row: int
    names: list[str]

    @classmethod
    def of(cls, name: str, file: File) -> "_Header":
        with io.TextIOWrapper(file.stream(), "utf-8-sig") as text:
            return cls(*_find_header(name, list(islice(text, _SAMPLE_ROWS))))

    def used(self, body: pa.Table) -> list[int]:
        """Return the indices of the columns that have a name or any content."""
        return [
            i for i, name in enumerate(self.names) if name or _tidy(body[i]).null_count < len(body)
        ]


def _sheet(
    name: str, header: _Header, used: list[int], body: pa.Table, numbers: np.ndarray, is_last: bool
) -> Sheet:
    names = [header.names[i] or f"unnamed {i + 1}" for i in used]
    table = pa.table([_tidy(body[i]) for i in used], names)
    filled = functools.reduce(pc.or_, map(pc.is_valid, table.columns))
    table, numbers = table.filter(filled), numbers[np.asarray(filled, bool)]
    count = table.num_rows - (is_last and _ends_in_totals(table))
    return Sheet(name, table.slice(0, count), numbers[:count], header.delimiter)


def _ends_in_totals(table: pa.Table) -> bool:
    """Detect a final row of totals, which would pass for an unlabelled row and skew the scaling."""
    first = table.column(0)
    word = (first[-1].as_py() or "") if len(first) else ""
    is_heading = word.lower().rstrip(":") in ("total", "totals", "grand total", "sum", "average")
    return bool(is_heading and pc.index(first, word).as_py() == len(first) - 1)


def _find_header(name: str, lines: list[str]) -> tuple[str, int, list[str]]:
    """Return the separator, the header's row number and the header's cells."""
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
    # A spreadsheet pads its title rows to the table's width, so count only non-empty cells.
    used = len({index for _, row in rows for index, cell in enumerate(row[:width]) if cell})
    for number, row in rows:
        if sum(map(bool, row)) >= max(2, used - 1):
            if len(row) > width and not any(row[width:]):
                row = row[:width]
            return delimiter, number, row + [""] * (width - len(row)) * (used <= len(row))
    raise InputError(f"{name}: no header row found. Each column needs a name.")


def _blocks(name: str, file: File, header: _Header) -> Iterator[tuple[pa.Table, np.ndarray]]:
    """Yield the rows below the header as one or more tables, each with its row numbers."""
    delimiter, width = header.delimiter, len(header.names)
    skipped: list[pyarrow.csv.InvalidRow] = []

    def skip(row: pyarrow.csv.InvalidRow) -> str:
        skipped.append(row)
        return "skip"

    columns = [str(index) for index in range(width)]
    parsing = pyarrow.csv.ParseOptions(
        delimiter=delimiter,
        newlines_in_values=True,
        ignore_empty_lines=False,
        invalid_row_handler=skip,
    )
    _recent_options.append(parsing)
    with pyarrow.csv.open_csv(
        file.stream(),
        # Arrow reports the row numbers of invalid rows only when it reads on one thread.
        pyarrow.csv.ReadOptions(
            use_threads=False, skip_rows=header.row, column_names=columns, block_size=BLOCK_BYTES
        ),
        parsing,
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(columns, pa.string())),
    ) as reader:
        start, checked, tables = header.row + 1, 0, (pa.table(batch) for batch in reader)
        for table in chain([next(tables, reader.schema.empty_table())], tables, [None]):
            for row in skipped[checked:]:
                if row.text.replace(delimiter, "").strip():
                    raise InputError(
                        f"{name}, row {row.number}: has {row.actual_columns} cells where the "
                        f"header, row {header.row}, has {width}: {shown(row.text)}"
                    )
                checked += 1
            if table is not None:
                numbers = np.arange(start, start + len(table) + len(skipped))
                numbers = numbers[~np.isin(numbers, [row.number for row in skipped])][: len(table)]
                _refuse_open_quotes(name, table, numbers, delimiter)
                start = int(numbers.max(initial=start - 1)) + 1
                yield table, numbers


def _refuse_open_quotes(name: str, table: pa.Table, numbers: np.ndarray, delimiter: str) -> None:
    width = table.num_columns
    for cells in table.columns if width > 1 else ():
        texts = (chunk.buffers()[2] for chunk in cells.chunks)
        if not any(text and b"\n" in text.to_pybytes() for text in texts):
            continue
        swallowed = pc.and_(
            pc.match_substring(cells, "\n"),
            pc.greater_equal(pc.count_substring(cells, delimiter), width - 1),
        )
        for row in np.flatnonzero(swallowed):
            lines = cells[row].as_py().splitlines()
            if len(lines) > 2 and all(line.count(delimiter) == width - 1 for line in lines[1:-1]):
                raise InputError(
                    f"{name}, row {numbers[row]}: a cell opens a quote that runs on over "
                    f"{len(lines) - 1} more row(s). Close or remove it."
                )


def _tidy(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    # Quotes survive parsing when a space follows the separator.
    cells = pc.utf8_trim(pc.utf8_trim_whitespace(cells), '"')
    return pc.if_else(pc.equal(cells, ""), None, cells)
