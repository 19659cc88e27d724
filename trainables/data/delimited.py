"""Reads CSV files with any common separator, allowing titles above the header and blank rows."""

import csv
import functools
import io
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice, starmap

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from trainables.data.files import File
from trainables.data.headers import SAMPLE_ROWS, Row, find_header
from trainables.data.settings import DataSettings
from trainables.data.sheet import Sheet
from trainables.errors import InputError, shown

# Commas come last, because a semicolon file with decimal commas splits evenly on them too.
_DELIMITERS = "\t;|,"
BLOCK_BYTES = 1 << 22
"""CSV is parsed in blocks of this size, so no row may be longer."""
_recent_options: deque[pyarrow.csv.ParseOptions] = deque(maxlen=8)
"""This keeps the options alive after their readers close, because the process aborts if one of
Arrow's threads frees a row handler while Python exits."""


def read_delimited(name: str, file: File, settings: DataSettings) -> Sheet:
    """Read a whole CSV file, with every cell as trimmed text, or null where it is empty."""
    with _as_csv(name, settings):
        header = _Header.of(name, file, settings)
        tables, numbers = zip(*starmap(_filled, _blocks(name, file, header)), strict=True)
    body = pa.concat_tables(tables)
    return Sheet(
        name, header.named(body, header.used(body)), np.concatenate(numbers), header.delimiter
    )


def stream_delimited(name: str, file: File, settings: DataSettings) -> Iterator[Sheet]:
    """Yield the rows that `read_delimited` would return, one block at a time."""
    with _as_csv(name, settings):
        header, used = _Header.of(name, file, settings), None
        for body, numbers in _blocks(name, file, header):
            used = used or header.used(body)
            yield Sheet(name, *_filled(header.named(body, used), numbers), header.delimiter)


@contextmanager
def _as_csv(name: str, settings: DataSettings) -> Iterator[None]:
    try:
        yield
    except (UnicodeError, pa.ArrowInvalid, csv.Error) as error:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise wrong_encoding(name, settings) from None
        if isinstance(error, csv.Error) or "straddl" in str(error):
            raise InputError(
                f"{name}: has a row of over {BLOCK_BYTES >> 20} MiB, which is the limit, or a "
                "quote that is never closed."
            ) from None
        raise InputError(f"{name}: can't be read as CSV: {error}") from None


def wrong_encoding(name: str, settings: DataSettings) -> InputError:
    return InputError(
        f"{name}: is not text in {settings.encoding}. Set data.encoding to the one that it has: "
        "cp1252 for Excel's plain 'CSV', utf-16 for its 'Unicode Text', or utf-8."
    )


@dataclass(frozen=True)
class _Header:
    delimiter: str
    row: int
    names: list[str]
    encoding: str

    @classmethod
    def of(cls, name: str, file: File, settings: DataSettings) -> "_Header":
        csv.field_size_limit(max(csv.field_size_limit(), BLOCK_BYTES))
        with io.TextIOWrapper(file.stream(), settings.codec) as text:
            lines = list(islice(text, SAMPLE_ROWS))
        if any("\0" in line for line in lines[:1]):  # UTF-16 can pass for another encoding.
            raise wrong_encoding(name, settings)
        delimiter, width, rows = _find_layout(name, lines)
        return cls(delimiter, *find_header(name, rows, width, settings), settings.encoding)

    def used(self, body: pa.Table) -> list[int]:
        """Return the indices of the columns that have a name or any content."""
        return [i for i, name in enumerate(self.names) if name or body[i].null_count < len(body)]

    def named(self, body: pa.Table, used: list[int]) -> pa.Table:
        return body.select(used).rename_columns([self.names[i] or f"unnamed {i + 1}" for i in used])


def _filled(table: pa.Table, numbers: np.ndarray) -> tuple[pa.Table, np.ndarray]:
    """Return the rows that aren't blank, with their numbers."""
    if any(not cells.null_count for cells in table.itercolumns()):
        return table, numbers
    filled = functools.reduce(pc.or_, map(pc.is_valid, table.columns))
    return table.filter(filled), numbers[np.asarray(filled, bool)]


def _find_layout(name: str, lines: list[str]) -> tuple[str, int, list[Row]]:
    """Return the separator, the usual number of cells, and the rows that aren't blank."""
    layouts = []
    for delimiter in _DELIMITERS:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        rows = [(number, row) for number, row in rows if any(row)]
        widths = Counter(len(row) for _, row in rows if len(row) > 1)
        if widths:
            [(width, count)] = widths.most_common(1)
            layouts.append((count / len(rows), delimiter, width, rows))
    single = [(n, [line.strip().strip('"')]) for n, line in enumerate(lines, 1) if line.strip()]
    if not layouts and len(single) > 1:
        return ",", 1, single
    if not layouts:
        raise InputError(
            f"{name}: no table found. Expected a header row and columns separated by commas, "
            "semicolons, tabs or bars."
        )
    evenest = max(layout[0] for layout in layouts)
    return next(layout[1:] for layout in layouts if layout[0] >= 0.8 * evenest)


def _blocks(name: str, file: File, header: _Header) -> Iterator[tuple[pa.Table, np.ndarray]]:
    """Yield the rows below the header as one or more tidied tables, each with its row numbers."""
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
        pa.transcoding_input_stream(file.stream(), header.encoding, "utf-8"),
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
                yield pa.table([*map(_tidy, table.columns)], columns), numbers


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
    # The result outlives the parser's buffers, and among them would pin two fifths more memory.
    return pc.if_else(pc.equal(cells, ""), None, cells, memory_pool=pa.system_memory_pool())
