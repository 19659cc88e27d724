"""Saves a pandas DataFrame, an Arrow table or a Hugging Face ``Dataset`` as Parquet.

It is then read as any file is. Neither pandas nor ``datasets`` is imported to recognise one.
"""

import os
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from trainables.data.files import file_at, suffix_of
from trainables.data.media import kind_of
from trainables.data.parquet import is_encoded
from trainables.errors import InputError, shown


def save_frame(frame: Any, path: Path) -> None:
    try:
        table = _as_table(frame)
        for place, (field, cells) in enumerate(zip(table.schema, table.columns, strict=True)):
            table = table.set_column(place, field.name, _standalone(cells))
        pyarrow.parquet.write_table(table, path)
    except (pa.ArrowException, FileNotFoundError) as error:
        raise InputError(f"The {type(frame).__name__} can't be read: {error}") from None


def _as_table(frame: Any) -> pa.Table:
    if hasattr(frame, "with_format"):
        if not hasattr(frame, "to_parquet") or not hasattr(frame, "num_rows"):
            raise InputError(
                f"A {type(frame).__name__} is no table. Give one Dataset, such as data['train']."
            )
        return frame.with_format("arrow")[:].replace_schema_metadata(
            frame.features.arrow_schema.metadata
        )
    if hasattr(frame, "iloc"):  # The index is left out, as scikit-learn leaves it out.
        return pa.table([_column(*pair) for pair in frame.items()], list(map(str, frame.columns)))
    return pa.table(frame)


def _column(name: Any, series: Any) -> pa.Array:
    """Convert a series. One that mixes numbers and text becomes text, as it would be in a CSV."""
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        for cell in series.dropna():
            if not isinstance(cell, str | int | float) and not hasattr(cell, "isoformat"):
                raise InputError(
                    f"The DataFrame's column {shown(name)} holds {type(cell).__name__} objects. "
                    "Give numbers, text, dates, or files' paths or bytes."
                ) from None
        return pa.array(list(map(str, series)), pa.string(), mask=series.isna().to_numpy())


def _standalone(cells: pa.ChunkedArray) -> Any:
    """Return cells that mean the same wherever they are saved, since some name files."""
    if cells.type == pa.string_view():
        cells = cells.cast(pa.large_string())
    if pa.types.is_struct(cells.type) and is_encoded(cells.type):
        if pc.struct_field(cells, "bytes").null_count:
            return pa.array(map(_content, cells.to_pylist()), pa.large_binary())
    elif cells.type in (pa.string(), pa.large_string()):
        first = "".join(cells.drop_null()[:1].to_pylist())
        if kind_of(suffix_of(first)) and os.path.isfile(first):  # noqa: PTH113 (it may be too long)
            return pa.array([path and str(Path(path).absolute()) for path in cells.to_pylist()])
    return cells


def _content(cell: dict[str, Any] | None) -> bytes | None:
    return (cell["bytes"] or file_at(cell["path"]).read()) if cell else None
