"""Decides whether each column holds numbers, categories, dates or text, or is left out."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainables.data.cells import Numbers, as_text
from trainables.data.dates import holds_dates
from trainables.data.features import Column
from trainables.data.settings import DataSettings
from trainables.data.sheet import Sheet
from trainables.errors import InputError, shown

FILE_NAMES, FREE_TEXT = "file names", "free text, which needs model.encoder"
_HARDLY_REPEATS = "text that hardly repeats"
_WORD = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{1,2}|\S*\pL\S*"
_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid|file_?name|file_?path)|id[\W_].*|index|idx|file|path|url"
    r"|row([\W_]?(num|number|no))?|unnamed\W.*|__index_level_\d+__)|.*[a-z](Id|ID)"
)


def choose_columns(
    source: Sheet,
    reader: Numbers,
    settings: DataSettings,
    reserved: Collection[str],
    rows: NDArray[Any],
    has_encoder: bool,
) -> tuple[list[Column], dict[str, str]]:
    """Return the columns to use, each marked with its role, and why the others are left out."""
    ignore, keep, categorical, texts = (
        {source.require(name, f"data.{key}") for name in getattr(settings, key)}
        for key in ("ignore", "keep", "categorical", "text")
    )
    names = [name for name in source.table.column_names if name not in reserved]
    inputs = [name for name in names if name not in ignore and not _ID_NAME.fullmatch(name)]
    used: list[Column] = []
    left_out = {}
    for name in names:
        role: Column = {"categories": []}
        if name in ignore:
            left_out[name] = "listed under data.ignore"
        elif pa.types.is_nested(kind := source.table[name].type):
            raise InputError(
                f"{source.name}: column {shown(name)} holds {kind}, not numbers or text. List it "
                "under data.ignore."
            )
        elif name in texts:
            role = {"text": True}
        elif name not in categorical:
            numbers = _numbers_if_numeric(reader, name, rows)
            why = "" if name in keep else _why_an_id(source, name, numbers, rows, settings)
            if numbers is not None:
                role = {}
            elif why in ("", _HARDLY_REPEATS) and not settings.format_1:
                text = as_text(source.table[name]).take(rows).drop_null()
                if holds_dates(text):
                    role, why = {"periods": []}, ""
                elif _is_free_text(text, is_alone=inputs == [name]):
                    role, why = {"text": True}, ""
            left_out |= {name: why} if why else {}
        if "text" in role and not has_encoder:
            left_out[name] = FREE_TEXT
        if name not in left_out:
            used.append({"name": name} | role)
    return used, left_out


def _is_free_text(text: pa.Array, is_alone: bool) -> bool:
    """Text is free if it runs to a few words and has many values. A sole input needs less."""
    distinct = text.unique()
    sample = distinct[:: len(distinct) // 1000 + 1]
    words = pc.mean(pc.count_substring_regex(sample, _WORD)).as_py() or 0
    if is_alone:
        return words >= 1.5 and len(distinct) > min(20, len(text) / 2)
    return words >= 3 and len(distinct) > min(max(10, len(text) / 2), 256)


def _numbers_if_numeric(reader: Numbers, name: str, rows: NDArray[Any]) -> NDArray[Any] | None:
    """Return the values if the column is mostly numbers, so that a typo in it gets reported."""
    values, non_numeric = reader.read(name)
    return values if non_numeric[rows].sum() <= 0.25 * np.isfinite(values[rows]).sum() else None


def _why_an_id(
    sheet: Sheet,
    name: str,
    numbers: NDArray[Any] | None,
    rows: NDArray[Any],
    settings: DataSettings,
) -> str:
    """Say why a column identifies rows rather than describing them, if it does."""
    if numbers is None:
        text = as_text(sheet.table[name]).take(rows).drop_null()
        paths = pc.match_substring_regex(text, r"(?i)\.(jpe?g|png|tiff?|wav|flac|mp3|txt|csv)$")
        if pc.all(paths).as_py():
            return FILE_NAMES
    if _ID_NAME.fullmatch(name):
        return "named like an id"
    if numbers is None:
        return _HARDLY_REPEATS * (len(text.unique()) > max(10, len(text) / 2))
    values = numbers[rows]
    distinct = np.unique(values)
    if len(distinct) < max(20, len(values) / 5) or np.any(values % 1 != 0):
        return ""
    if settings.format_1:  # It took any sorted column for a count.
        steps = np.diff(values)
        in_order = max(np.mean(steps >= 0), np.mean(steps <= 0)) > 0.9
    else:  # A count of groups goes up by one at equal intervals, as in 1, 1, 2, 2, 3, 3.
        changes = np.flatnonzero(steps := np.diff(numbers))
        in_order = np.all(steps[changes] == 1) and len(np.unique(np.diff(changes))) == 1
    is_counter = len(distinct) == len(values) and np.median(np.diff(distinct)) <= 2
    return "it counts rows" * bool(in_order or is_counter)
