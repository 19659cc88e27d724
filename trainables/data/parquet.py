"""Reads Parquet files, following Hugging Face's conventions for images, audio and class names."""

import json
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from trainables.data.files import File
from trainables.data.media import Item, Media, kind_of_content
from trainables.data.reading import ColumnRole
from trainables.data.settings import DataSettings
from trainables.data.sheet import Sheet, column_key
from trainables.errors import InputError, shown


def read_parquet(name: str, files: Sequence[File], settings: DataSettings) -> Sheet:
    """Concatenate the shards. Images and clips stay in the files until they are decoded."""
    schema = _open(files[0]).schema_arrow
    encoded = [field.name for field in schema if is_encoded(field.type)]
    plain = [column for column in schema.names if column not in encoded]
    table = pa.concat_tables(_plain_columns(file, plain) for file in files)
    count = sum(_open(file).metadata.num_rows for file in files)
    ignored = {column_key(column) for column in settings.ignore}
    wanted = [
        column
        for column in encoded
        if column_key(column) not in ignored
        and column_key(settings.input or column) == column_key(column)
    ]
    if len(wanted) > 1:
        raise InputError(f"{name}: {' and '.join(wanted)} all hold files. Name one as data.input.")
    for column in set(encoded) - set(wanted):  # The spec may still name an unused column.
        table = table.append_column(column, pa.nulls(count))
    media = None
    if wanted and count:
        [column] = wanted
        kind = kind_of_content(next(_items(files, column)).content or b"")
        media = Media(kind, files, column, lambda: _items(files, column))
    roles = tuple(ColumnRole(name=column, role="input") for column in wanted)
    return Sheet(name, table, np.arange(1, count + 1), media=media, roles=roles)


def _plain_columns(file: File, columns: list[str]) -> pa.Table:
    """Read a shard's columns, replacing class indices with the names in that shard's metadata."""
    shard = _open(file)
    return _with_class_names(file, shard, shard.read(columns))


def stream_parquet(name: str, file: File, rows: int) -> Iterator[Sheet]:
    """Yield the columns that hold no images or audio, ``rows`` rows at a time."""
    shard, start = _open(file), 1
    plain = [field.name for field in shard.schema_arrow if not is_encoded(field.type)]
    for batch in shard.iter_batches(rows, columns=plain):
        table = _with_class_names(file, shard, pa.table(batch))
        yield Sheet(name, table, np.arange(start, start + len(table)))
        start += len(table)


def _with_class_names(file: File, shard: pyarrow.parquet.ParquetFile, table: pa.Table) -> pa.Table:
    columns = table.column_names
    described = json.loads((shard.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    for column, feature in described.get("info", {}).get("features", {}).items():
        if column in columns and isinstance(feature, dict) and feature.get("names"):
            named = _class_names(file.path, column, table[column], feature["names"])
            table = table.set_column(columns.index(column), column, named)
    return table


def _open(file: File) -> pyarrow.parquet.ParquetFile:
    # Without a buffer size, a whole row group is read however small the batches are.
    return pyarrow.parquet.ParquetFile(file.open(), buffer_size=1 << 20, pre_buffer=False)


def is_encoded(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return kind in (pa.binary(), pa.large_binary())


def _items(files: Sequence[File], column: str) -> Iterator[Item]:
    for file in files:
        for batch in _open(file).iter_batches(256, columns=[column], use_threads=False):
            cells = batch.column(0)
            if pa.types.is_struct(cells.type):
                cells = pc.struct_field(cells, "bytes")
            yield from map(Item, cells.to_pylist())


def _class_names(
    name: str, column: str, numbers: pa.ChunkedArray, names: list[str]
) -> pa.ChunkedArray:
    """Map class indices to names, and -1, which Hugging Face writes for no label, to null."""
    if not pa.types.is_integer(numbers.type):
        return numbers
    row = pc.index(pc.greater_equal(numbers, len(names)), True).as_py()
    if row >= 0:
        raise InputError(
            f"{name}, row {row + 1}: column {shown(column)} is {numbers[row]}, but the file names "
            f"only {len(names)} classes."
        )
    return pc.take(pa.array(names), pc.if_else(pc.less(numbers, 0), None, numbers))
