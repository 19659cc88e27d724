"""Reads which stretch of a recording each row of a manifest means."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainables.data.cells import Numbers
from trainables.data.media import SLACK_SECONDS, Item
from trainables.data.reading import ColumnRole
from trainables.data.settings import DataSettings
from trainables.data.sheet import Sheet, column_key
from trainables.errors import InputError, shown

_UNITS = {"": None, "_time": None, "_s": "seconds", "_sec": "seconds", "_seconds": "seconds"}
_UNITS |= {"_ms": "milliseconds", "_sample": "samples", "_samples": "samples"}
_LONGEST_SECONDS = 120


def segments_of(
    sheet: Sheet, items: list[Item], settings: DataSettings
) -> tuple[list[Item], list[ColumnRole]]:
    """Cut the items by a start with an end or a duration, or by a duration alone."""
    ignored = set() if settings.format_1 else set(map(column_key, settings.ignore))

    def find(*stems: str) -> tuple[str | None, str | None]:
        for suffix, unit in _UNITS.items():
            for name in (stem + suffix for stem in stems if stem + suffix not in ignored):
                is_known = name in ("offset", "duration") or not settings.format_1
                if is_known and (column := sheet.match_column(name)):
                    return column, unit
        return None, None

    (start, unit), (end, _) = find("offset", "start", "begin"), find("stop", "end")
    duration, duration_unit = find("duration")
    if not start and (not duration or settings.format_1):
        return items, []
    numbers, unset = Numbers(sheet, settings.decimal), np.full(len(sheet), np.nan)
    starts, ends, durations = (
        numbers.require(name, ", or list the column under data.ignore") if name else unset
        for name in (start, end if start else None, duration)
    )
    starts, tolerance = np.nan_to_num(starts), 0.0
    if start and end:
        lengths = ends - starts
        for row in np.flatnonzero(lengths < 0)[:1]:
            if ends[row] != -1:  # Kaldi writes this for the recording's end.
                raise InputError(f"{sheet.locate(row)}: {shown(end)} is before {shown(start)}.")
        unit = settings.time_unit or unit or _unit(sheet, start, starts, lengths, durations)
    else:
        unit = settings.time_unit or unit or (not start and duration_unit) or "seconds"
        if duration_unit not in (None, unit):
            raise InputError(f"{sheet.name}: {shown(duration)} is not in {unit}, as its start is.")
        lengths = durations
        if not start:  # A duration that was rounded must not clip the last word.
            is_rough = not sheet.match_column("audio_filepath") and not np.nansum(durations % 1)
            tolerance = 1.0 if is_rough else SLACK_SECONDS
    scale = 1000 if unit == "milliseconds" else 1
    items = [
        replace(
            item,
            start=first / scale,
            seconds=length / scale if length > 0 else None,
            in_samples=unit == "samples",
            tolerance=tolerance,
        )
        for item, first, length in zip(items, starts.tolist(), lengths.tolist(), strict=True)
    ]
    used = (start, end) if start and end else (start, duration)
    return items, [
        ColumnRole(name=name, role="segment", detail=f"in {unit}") for name in used if name
    ]


def _unit(
    sheet: Sheet, start: str, starts: NDArray[Any], lengths: NDArray[Any], durations: NDArray[Any]
) -> str:
    """Tell the unit from the durations in seconds, or from times that can only be seconds."""
    known = (lengths > 0) & (durations > 0)
    if known.any() and (ratio := np.median(lengths[known] / durations[known])) > 500:
        return "milliseconds" if ratio < 2000 else "samples"
    if not (lengths > _LONGEST_SECONDS).any() or np.nansum(starts % 1 + lengths % 1):
        return "seconds"
    raise InputError(
        f"{sheet.name}: {shown(start)} could count samples or milliseconds. Set data.time_unit."
    )
