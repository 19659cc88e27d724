"""Opens a location, a path or any URI that pyarrow knows, as a `Sheet`."""

from collections import Counter
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet

from trainables.data.delimited import read_delimited
from trainables.data.settings import DIGITS
from trainables.data.sheet import Sheet
from trainables.errors import InputError, shown

MAX_COLUMNS = 20_000
_PARQUET = {".parquet", ".pq"}
_DELIMITED = {".csv", ".tsv", ".txt", ".data"}


def resolve(location: str) -> tuple[pyarrow.fs.FileSystem, str]:
    if "://" in location:
        filesystem, path = pyarrow.fs.FileSystem.from_uri(location)
        return filesystem, path
    return pyarrow.fs.LocalFileSystem(), str(Path(location).absolute())


def read_sheet(location: str) -> Sheet:
    if location == DIGITS:
        return _digits()
    try:
        sheet = _read(location)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{location}: can't be read: {error}") from None
    names = sheet.table.column_names
    if not len(sheet):
        raise InputError(f"{location}: has no rows.")
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{location}: has {len(names):,} columns; the limit is {MAX_COLUMNS:,}.")
    [(name, count)] = Counter(names).most_common(1)
    if count > 1:
        raise InputError(
            f"{location}: {count} columns are named {shown(name)}. The first row of a table "
            "should give each column a name of its own."
        )
    return sheet


def _read(location: str) -> Sheet:
    filesystem, path = resolve(location)
    if filesystem.get_file_info(path).type == pyarrow.fs.FileType.NotFound:
        raise InputError(f"{location}: no such file.")
    suffix = Path(path.lower().removesuffix(".gz")).suffix
    if suffix in _PARQUET:
        with filesystem.open_input_file(path) as file:
            table = pyarrow.parquet.ParquetFile(file).read()
        return Sheet(location, table, np.arange(1, table.num_rows + 1))
    if suffix in _DELIMITED:
        with filesystem.open_input_stream(path) as stream:
            return read_delimited(location, stream.read())
    raise InputError(f"{location}: not a kind of file that can be read. Save it as CSV or Parquet.")


def _digits() -> Sheet:
    """scikit-learn's copy of UCI's handwritten digits, read without its one-second import."""
    path = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    values = np.loadtxt(str(path), delimiter=",", dtype=np.int64)
    names = [*(f"pixel_{i}" for i in range(64)), "label"]
    return Sheet(DIGITS, pa.table(list(values.T), names), np.arange(1, len(values) + 1))
