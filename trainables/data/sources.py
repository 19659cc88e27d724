"""Opens a location as a `Sheet`, choosing the reader by the type of file or folder."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import distribution
from itertools import count, islice

import numpy as np
import pyarrow as pa

from trainables.data.arrays import read_npz
from trainables.data.delimited import stream_delimited
from trainables.data.files import File, file_at, suffix_of
from trainables.data.folders import read_folder
from trainables.data.json_lines import read_json_lines
from trainables.data.manifests import with_listed_files
from trainables.data.parquet import stream_parquet
from trainables.data.settings import DIGITS, DataSettings
from trainables.data.sheet import Sheet
from trainables.data.spreadsheets import without_apostrophes
from trainables.data.tables import CSV, JSON_LINES, PARQUET, WORKBOOKS, checked, read_table
from trainables.errors import InputError

_CELLS_AT_ONCE = 1 << 21


@contextmanager
def reading(location: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{location}: can't be read: {error}") from None


def require_file(location: str) -> File:
    with reading(location):
        file = file_at(location)
    if not file.exists:
        raise InputError(f"{location}: no such file.")
    return file


def read_sheet(
    location: str, settings: DataSettings, labeled: bool = True, every_row: bool = False
) -> Sheet:
    """Read a source. With ``every_row``, as for predictions, nothing in it is passed over."""
    if location == DIGITS:
        return _digits()
    with reading(location):
        file = require_file(location)
        if file.path.endswith("/wav.scp"):
            location, file = location.rpartition("/")[0] or ".", file.beside(".")
        if file.is_folder:
            return checked(read_folder(location, file, settings, labeled, every_row))
        if file.suffix == ".npz":
            return checked(read_npz(location, file, settings))
        sheet = read_table(location, file, settings, every_row)
        return sheet if sheet.media else with_listed_files(sheet, file, settings)


def read_sheets(settings: DataSettings) -> list[tuple[str, Sheet]]:
    """Read each of the spec's sources, and pair it with its key."""
    sheets = []
    for key, location in settings.locations():
        sheet = read_sheet(location, settings.for_reading(key), key != "unlabeled")
        if key == "more_labels" and suffix_of(location) in (*CSV, *WORKBOOKS):
            sheet = replace(sheet, table=without_apostrophes(sheet.table))
        sheets.append((key, sheet))
    return sheets


def stream_table(location: str, settings: DataSettings, columns: int) -> Iterator[Sheet]:
    """Yield a table in chunks if its format allows. ``columns`` is its approximate width."""
    file = None if location == DIGITS else require_file(location)
    rows = max(_CELLS_AT_ONCE // columns, 1)
    if file is None or file.is_folder or file.suffix == ".npz":
        yield read_sheet(location, settings, labeled=False, every_row=True)
        return
    with reading(location):
        sheets: Iterable[Sheet]
        if file.suffix in PARQUET:
            sheets = stream_parquet(location, file, rows)
        elif file.suffix in CSV:
            sheets = stream_delimited(location, file, settings)
        elif file.suffix in JSON_LINES:
            sheets = _stream_json_lines(location, file, max(rows // 8, 1))
        else:
            sheets = [read_table(location, file, settings, every_row=True)]
        yield from map(checked, filter(len, sheets))


def _stream_json_lines(name: str, file: File, rows: int) -> Iterator[Sheet]:
    with io.BufferedReader(file.stream()) as lines:
        for first in count(1, rows):
            if not (chunk := list(islice(lines, rows))):
                return
            yield read_json_lines(name, chunk, first)


def _digits() -> Sheet:
    """Read scikit-learn's copy of the UCI digits without importing it, which takes a second."""
    path = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    values = np.loadtxt(str(path), delimiter=",", dtype=np.int64)
    names = [*(f"pixel_{i}" for i in range(64)), "label"]
    return Sheet(DIGITS, pa.table(list(values.T), names), np.arange(1, len(values) + 1))
