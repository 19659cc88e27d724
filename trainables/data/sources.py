"""Opens a location as a `Sheet`, choosing the reader by the type of file or folder."""

import io
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import distribution
from itertools import count, islice

import numpy as np
import pyarrow as pa

from trainables.data.arrays import read_npz
from trainables.data.delimited import read_delimited, stream_delimited
from trainables.data.files import File, file_at
from trainables.data.folders import read_folder
from trainables.data.manifests import read_json_lines, with_listed_files
from trainables.data.parquet import read_parquet, stream_parquet
from trainables.data.settings import DIGITS, DataSettings
from trainables.data.sheet import Sheet
from trainables.errors import InputError, shown

MAX_COLUMNS = 20_000
_PARQUET, _CSV = (".parquet", ".pq"), (".csv", ".tsv", ".txt", ".data")
_JSON_LINES = (".jsonl", ".json", ".ndjson")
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


def read_sheet(location: str, settings: DataSettings, labeled: bool = True) -> Sheet:
    if location == DIGITS:
        return _digits()
    with reading(location):
        return _read(location, require_file(location), settings, labeled)


def stream_table(location: str, settings: DataSettings, columns: int) -> Iterator[Sheet]:
    """Yield a table in chunks if its format allows. ``columns`` is its approximate width."""
    file = None if location == DIGITS else require_file(location)
    rows = max(_CELLS_AT_ONCE // columns, 1)
    if file is None or file.is_folder or file.suffix not in (*_PARQUET, *_CSV, *_JSON_LINES):
        yield read_sheet(location, settings, labeled=False)
        return
    with reading(location):
        if file.suffix in _PARQUET:
            sheets = stream_parquet(location, file, rows)
        elif file.suffix in _CSV:
            sheets = stream_delimited(location, file)
        else:
            sheets = _stream_json_lines(location, file, max(rows // 8, 1))
        yield from map(_checked, filter(len, sheets))


def _stream_json_lines(name: str, file: File, rows: int) -> Iterator[Sheet]:
    with io.BufferedReader(file.stream()) as lines:
        for first in count(1, rows):
            if not (chunk := list(islice(lines, rows))):
                return
            yield read_json_lines(name, chunk, first)


def _read(name: str, file: File, settings: DataSettings, labeled: bool) -> Sheet:
    if file.is_folder:
        return _checked(read_folder(name, file, settings, labeled))
    if file.suffix == ".npz":
        return _checked(read_npz(name, file, settings))
    if file.suffix in _PARQUET:
        sheet = read_parquet(name, [file], settings)
    elif file.suffix in _CSV:
        sheet = read_delimited(name, file)
    elif file.suffix in _JSON_LINES:
        sheet = read_json_lines(name, file.read().splitlines())
    else:
        raise InputError(
            f"{name}: not a kind of file that can be read. Give CSV, Parquet, JSON Lines, .npz or "
            "a folder."
        )
    return _checked(sheet) if sheet.media else with_listed_files(_checked(sheet), file, settings)


def _checked(sheet: Sheet) -> Sheet:
    names = sheet.table.column_names
    if not len(sheet):
        raise InputError(f"{sheet.name}: has no rows.")
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{sheet.name}: has {len(names):,} columns; the limit is {MAX_COLUMNS:,}.")
    for name, times in Counter(names).most_common(1):
        if times > 1:
            raise InputError(
                f"{sheet.name}: {times} columns are named {shown(name)}. The first row of a table "
                "should give each column a name of its own."
            )
    return sheet


def _digits() -> Sheet:
    """Read scikit-learn's copy of the UCI digits without importing it, which takes a second."""
    path = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    values = np.loadtxt(str(path), delimiter=",", dtype=np.int64)
    names = [*(f"pixel_{i}" for i in range(64)), "label"]
    return Sheet(DIGITS, pa.table(list(values.T), names), np.arange(1, len(values) + 1))
