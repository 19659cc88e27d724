"""Implements ``semisweep predict``, which turns a file or folder of inputs into predictions."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch

from trainables.data.frames import save_frame
from trainables.data.media import Item, kind_of, loose_files
from trainables.data.settings import DIGITS, DataSettings, is_frame
from trainables.data.sheet import Sheet, column_key
from trainables.data.sources import read_sheet, require_file, stream_table
from trainables.data.spreadsheets import require_table_name, write_tables
from trainables.errors import InputError, choices, shown
from trainables.serving.members import NetworkMember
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


def predict(
    export: StrPath,
    data: Any,
    *,
    out: StrPath | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> pa.Table | Path:
    """Load an export, and call `Model.predict`."""
    return Model(export).predict(data, out=out, overrides=overrides)


class Model:
    """An exported model, with its preprocessing. It is loaded once, and can predict many times."""

    def __init__(self, export: StrPath) -> None:
        if (folder := data_folder(Path(export).expanduser())) is None:
            raise InputError(
                f"{os.fspath(export)}: is no export. `semisweep export SWEEP --out DIR` makes one."
            )
        self._predictor = Predictor(folder)
        card, members = self._predictor.card, self._predictor.members
        self.classes = card.classes
        self.modules: dict[str, torch.nn.Module] = {
            name: member.network
            for name, member in members.items()
            if isinstance(member, NetworkMember)
        }
        """These are its networks, by name. They give logits, before any blending or calibration."""
        self.module = next(iter(self.modules.values()), None)
        """This is the first of them, which is the sweep's own method if that is a member."""

    def predict(
        self, data: Any, *, out: StrPath | None = None, overrides: Mapping[str, Any] | None = None
    ) -> pa.Table | Path:
        """Predict for a file, a folder or a table in memory, and keep the input's order.

        If ``out`` names a .csv or .parquet file, stream the predictions to it and return its path.
        Otherwise, return them as a pyarrow table.
        """
        with self._located(data, overrides) as settings:
            tables = _predictions(self._predictor, settings)
            if not out:
                return pa.concat_tables(tables)
            write_tables(tables, target := _target(Path(out).expanduser(), settings.source))
        return target

    def batches(
        self, data: Any, *, overrides: Mapping[str, Any] | None = None
    ) -> Iterator[tuple[torch.Tensor, ...]]:
        """Yield the arguments for `module` in order: inputs and, for frames, their lengths."""
        predictor = self._predictor
        with self._located(data, overrides) as settings:
            encoder = predictor.row_encoder(settings.decimal, settings.day_first)
            for sheet in _sheets(predictor, settings):
                for inputs in predictor.inputs(sheet, encoder):
                    for batch in predictor.batches(*inputs):
                        yield (
                            (batch.inputs,)
                            if batch.lengths is None
                            else (batch.inputs, batch.lengths)
                        )

    @contextmanager
    def _located(self, data: Any, overrides: Mapping[str, Any] | None) -> Iterator[DataSettings]:
        """Yield the settings that read ``data`` as training read its own."""
        given, card = dict(overrides or {}), self._predictor.card
        for key in given.keys() - _SETTINGS:
            raise InputError(f"--set: predict has no key {shown(key)}. {choices(key, _SETTINGS)}")
        stored = card.reading.model_dump(include={"encoding", "header", "time_unit"})
        if card.takes_rows:  # The model's own names show which row is the header.
            stored["header"] = stored["header"] is not False
        stored |= {key.removeprefix("data."): value for key, value in given.items()}
        if is_frame(data) and (media := stored.get("media_folder")) and "://" not in str(media):
            stored["media_folder"] = str(Path(media).absolute())
        with _location(data) as location:
            yield DataSettings.parse({"source": location, **stored}, "data")


@contextmanager
def _location(data: Any) -> Iterator[str]:
    if isinstance(data, str | os.PathLike):
        yield os.fspath(data) if "://" in str(data) else str(Path(data).expanduser())
        return
    if not is_frame(data):
        raise InputError(f"data: should be a path or a table; found a {type(data).__name__}")
    with tempfile.TemporaryDirectory() as scratch:
        save_frame(data, path := Path(scratch, "frame.parquet"))
        try:
            yield str(path)
        except InputError as error:
            raise InputError(str(error).replace(str(path), f"The {type(data).__name__}")) from None


def data_folder(export: Path) -> Path | None:
    """Return the folder of an export's ``model.json``, given the export, its model or its sweep."""
    folders = export / "best/model/data", export / "model/data", export / "data"
    return next((each.absolute() for each in folders if (each / "model.json").is_file()), None)


def _target(out: Path, location: str) -> Path:
    require_table_name(out)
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
