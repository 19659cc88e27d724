"""Opens a location as a `Sheet`, by the kind of thing that is there."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import distribution

import numpy as np
import pyarrow as pa

from trainables.data.arrays import read_npz
from trainables.data.delimited import read_delimited
from trainables.data.files import File, file_at
from trainables.data.folders import read_folder
from trainables.data.manifests import read_json_lines, with_listed_files
from trainables.data.parquet import read_parquet
from trainables.data.settings import DIGITS, DataSettings
from trainables.data.sheet import Sheet
from trainables.errors import InputError, shown

MAX_COLUMNS = 20_000


@contextmanager
def reading(location: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{location}: can't be read: {error}") from None


def find(location: str) -> File:
    with reading(location):
        file = file_at(location)
    if not file.exists:
        raise InputError(f"{location}: no such file.")
    return file


def read_sheet(location: str, settings: DataSettings, labeled: bool = True) -> Sheet:
    if location == DIGITS:
        return _digits()
    with reading(location):
        return _read(location, find(location), settings, labeled)


def _read(name: str, file: File, settings: DataSettings, labeled: bool) -> Sheet:
    if file.is_folder:
        return _checked(read_folder(name, file, settings, labeled))
    if file.suffix == ".npz":
        return _checked(read_npz(name, file, settings))
    if file.suffix in (".parquet", ".pq"):
        sheet = read_parquet(name, [file], settings)
    elif file.suffix in (".csv", ".tsv", ".txt", ".data"):
        sheet = read_delimited(name, file.read())
    elif file.suffix in (".jsonl", ".json", ".ndjson"):
        sheet = read_json_lines(name, file.read())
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
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise InputError(
                f"{sheet.name}: {count} columns are named {shown(name)}. The first row of a table "
                "should give each column a name of its own."
            )
    return sheet


def _digits() -> Sheet:
    """scikit-learn's copy of UCI's handwritten digits, read without its one-second import."""
    path = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    values = np.loadtxt(str(path), delimiter=",", dtype=np.int64)
    names = [*(f"pixel_{i}" for i in range(64)), "label"]
    return Sheet(DIGITS, pa.table(list(values.T), names), np.arange(1, len(values) + 1))
