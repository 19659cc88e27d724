"""Reads manifests, such as NeMo's, which are tables whose rows name image or audio files."""

import json
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from trainables.data.cells import Numbers
from trainables.data.files import File, suffix_of
from trainables.data.media import Item, MediaKind, kind_of, loose_files
from trainables.data.settings import DataSettings
from trainables.data.sheet import Sheet, column_key
from trainables.errors import InputError, shown

_SAMPLE_ROWS = 20
_MEDIA_COLUMN_NAMES = {"audio", "audio_filepath", "image"}


def read_json_lines(name: str, lines: Iterable[bytes], first: int = 1) -> Sheet:
    """Read JSON Lines with every cell as text, because one key may mix numbers and strings."""
    rows, numbers = [], []
    for number, line in enumerate(lines, first):
        if not line.removeprefix(b"\xef\xbb\xbf").strip():
            continue
        try:
            row = json.loads(line, parse_int=str, parse_float=str, parse_constant=str)
            json.dumps(row, ensure_ascii=False).encode()  # This rejects unpaired surrogates.
        except (ValueError, RecursionError) as error:
            row = getattr(error, "msg", None) or str(error)
        if not isinstance(row, dict):
            raise InputError(
                f"{name}, row {number}: each line should be one JSON object: {shown(row)}"
            )
        rows.append(row)
        numbers.append(number)
    columns = {
        key: [v if isinstance(v := row.get(key), str | None) else json.dumps(v) for row in rows]
        for key in dict.fromkeys(key for row in rows for key in row)
    }
    table = pa.table({key: pa.array(cells, pa.string()) for key, cells in columns.items()})
    return Sheet(name, table, np.array(numbers))


def with_listed_files(sheet: Sheet, file: File, settings: DataSettings) -> Sheet:
    """Attach the files that ``sheet`` lists if it is a manifest, or else return it unchanged."""
    found = _path_column(sheet, file, settings)
    if found is None:
        return sheet
    column, kind = found
    starts = seconds = np.full(len(sheet), np.nan)
    if kind == "audio" and (offset := sheet.match_column("offset")):
        numbers = Numbers(sheet, settings.decimal)
        starts = numbers.require(offset)
        if duration := sheet.match_column("duration"):
            seconds = numbers.require(duration)
    items = []
    for row, path in enumerate(sheet.table[column].to_pylist()):
        listed = file.beside(path.strip()) if path else None
        if listed is None or not listed.exists or listed.is_folder:
            raise InputError(
                f"{sheet.locate(row)}: no such file: {shown(path)}. A path is taken from the "
                "manifest's folder."
            )
        length = float(seconds[row]) if seconds[row] > 0 else None
        items.append(Item(listed, float(np.nan_to_num(starts[row])), length))
    return replace(sheet, media=loose_files(kind, items))


def _path_column(sheet: Sheet, file: File, settings: DataSettings) -> tuple[str, MediaKind] | None:
    """Return the column that lists media files, and their kind, or None for a plain table.

    A plain table may also record file names, so a listed file must exist, unless the column's name
    or the lack of any other input column leaves no doubt.
    """
    named = settings.input and sheet.require(settings.input, "data.input")
    ignored = {column_key(column) for column in settings.ignore}
    for column in [named] if named else sheet.table.column_names:
        cells = sheet.table[column]
        if cells.type not in (pa.string(), pa.large_string()) or column_key(column) in ignored:
            continue
        paths = [path.strip() for path in cells.slice(0, _SAMPLE_ROWS).to_pylist() if path]
        kind = kind_of(suffix_of(paths[0])) if paths else None
        sure = named or column_key(column) in _MEDIA_COLUMN_NAMES or sheet.table.num_columns <= 2
        if kind and (sure or any("://" not in p and file.beside(p).exists for p in paths)):
            return column, kind
    if named:
        raise InputError(
            f"{sheet.name}: data.input, {shown(named)}, lists no image or audio files."
        )
    return None
