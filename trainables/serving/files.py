"""Implements ``semisweep predict``, which turns a file or folder of inputs into predictions."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from trainables.atomic import atomic_write
from trainables.data.media import Item, kind_of, loose_files
from trainables.data.settings import DIGITS, DataSettings
from trainables.data.sheet import Sheet, column_key
from trainables.data.sources import read_sheet, require_file, stream_table
from trainables.errors import InputError, choices, shown
from trainables.serving.predictor import Predictor

StrPath = str | os.PathLike[str]
_KEYS = (
    "decimal",
    "day_first",
    "encoding",
    "header",
    "sheet",
    "input",
    "media_folder",
    "time_unit",
    "ignore",
)
_SETTINGS = tuple(f"data.{key}" for key in _KEYS)
_NUMBER = r"^[-+]?[\d.,]+([eE][-+]?\d+)?%?$"


def predict(
    export: StrPath,
    data: StrPath,
    *,
    out: StrPath | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> pa.Table | Path:
    """Run an export on a table, images or audio, and keep the input's order.

    If ``out`` names a .csv or .parquet file, stream the predictions to it and return its path.
    Otherwise, return them as a pyarrow table.
    """
    location = os.fspath(data) if "://" in str(data) else str(Path(data).expanduser())
    given = dict(overrides or {})
    for key in given.keys() - _SETTINGS:
        raise InputError(f"--set: predict has no key {shown(key)}. {choices(key, _SETTINGS)}")
    given = {key.removeprefix("data."): value for key, value in given.items()}
    target = _target(Path(out).expanduser(), location) if out else None
    predictor = Predictor(_data_folder(Path(export).expanduser()))
    stored = predictor.card.reading.model_dump(include={"encoding", "header", "time_unit"})
    if predictor.card.takes_rows:  # The model's own names show which row is the header.
        stored["header"] = stored["header"] is not False
    settings = DataSettings.parse({"source": location, **stored, **given}, "data")
    tables = _predictions(predictor, settings)
    if target is None:
        return pa.concat_tables(tables)
    _write(tables, target)
    return target


def _data_folder(export: Path) -> Path:
    for folder in (export / "best/model/data", export / "model/data", export / "data"):
        if (folder / "model.json").is_file():
            return folder.absolute()
    raise InputError(f"{export}: is no export. `semisweep export SWEEP --out DIR` makes one.")


def _target(out: Path, location: str) -> Path:
    if out.suffix.lower() not in (".csv", ".parquet") or out.is_dir():
        raise InputError(f"--out: should be a .csv or .parquet file; found {shown(str(out))}")
    if out.exists() and Path(location).exists() and out.samefile(location):
        raise InputError(f"--out: {out} is the input. Choose another file.")
    return out


def _sheets(predictor: Predictor, settings: DataSettings) -> Iterator[Sheet]:
    location = settings.source
    if predictor.card.takes_rows:
        yield from stream_table(location, settings, len(predictor.card.input_names()))
        return
    file = None if location == DIGITS else require_file(location)
    if file is not None and not file.is_folder and (kind := kind_of(file.suffix)):
        folder, _, name = location.rpartition("/")
        yield Sheet(folder or ".", pa.table({}), [name], media=loose_files(kind, [Item(file)]))
    else:
        yield read_sheet(location, settings, labeled=False, every_row=True)


def _predictions(predictor: Predictor, settings: DataSettings) -> Iterator[pa.Table]:
    """Yield the predictions with each row's number or file, and its columns that aren't inputs."""
    card = predictor.card
    inputs = {column_key(name) for name in card.input_names() if card.takes_rows}
    kept: list[pa.Field] | None = None
    encoder = predictor.row_encoder(settings.decimal, settings.day_first)
    for sheet in _sheets(predictor, settings):
        start, is_folder = 0, isinstance(sheet.origins, list)
        if kept is None:
            kept = [
                field
                for field in sheet.table.schema
                if column_key(field.name) not in inputs
                and not (pa.types.is_nested(field.type) or pa.types.is_null(field.type))
                and not (sheet.is_class_folder and sheet.table[0].null_count == len(sheet))
            ]
        for found in predictor.predict(sheet, encoder):
            columns = {"file" if is_folder else "row": sheet.origins[start : start + len(found)]}
            for field in kept:
                name = field.name
                while name in columns or name in found.schema.names:
                    name = f"input_{name}"
                is_there = field.name in sheet.table.schema.names  # JSON Lines may omit keys.
                cells = sheet.table[field.name] if is_there else pa.nulls(len(sheet), field.type)
                columns[name] = cells.slice(start, len(found))
            yield pa.table(columns | dict(zip(found.column_names, found.columns, strict=True)))
            start += len(found)
    if kept is None:
        raise InputError(f"{settings.source}: has no rows.")
    encoder.warn_of_unseen()


def _write(tables: Iterator[pa.Table], out: Path) -> None:
    """Write the tables to ``out``, replacing it only once every row has been predicted."""
    is_csv, writer = out.suffix.lower() == ".csv", None
    out.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(out, one_writer=False) as partial, ExitStack() as stack:
        for table in map(_spreadsheet_safe, tables) if is_csv else tables:
            if writer is None and is_csv:
                writer = stack.enter_context(pyarrow.csv.CSVWriter(partial, table.schema))
            elif writer is None:
                texts = [f.name for f in table.schema if not pa.types.is_floating(f.type)]
                writer = stack.enter_context(
                    pyarrow.parquet.ParquetWriter(partial, table.schema, use_dictionary=texts)
                )
            writer.write_table(table)


def _spreadsheet_safe(table: pa.Table) -> pa.Table:
    """Put an apostrophe before any text that a spreadsheet would run as a formula."""

    def safe(cells: Any) -> Any:
        kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
        if kind not in (pa.string(), pa.large_string()):
            return cells
        cells = cells.cast(pa.string())
        is_formula = pc.match_substring_regex(cells, r"(?s)^[=+\-@\t\r].")
        if not pc.any(is_formula).as_py():
            return cells
        is_formula = pc.and_not(is_formula, pc.match_substring_regex(cells, _NUMBER))
        return pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)

    columns = [safe(cells) for cells in table.columns]
    return pa.table(columns, safe(pa.array(table.column_names)).to_pylist())
