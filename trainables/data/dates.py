"""Reads a column of dates or times, however they are spelt, as days since 1970."""

import warnings
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainables.data.cells import as_text
from trainables.data.sheet import Sheet
from trainables.errors import InputError, shown

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_NUMERIC = r"^(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)[-/.]\d\d"
_SPELLINGS = (
    r"[12]\d{3}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/]\d\d?[-/]([12]\d)?\d\d|\d\d?\.\d\d?\.[12]\d{3}|\d\d\.\d\d\.\d\d",
    rf"\d\d?(st|nd|rd|th|\.)?[- ]{_MONTH},?[- ]([12]\d)?\d\d",
    rf"{_MONTH} \d\d?(st|nd|rd|th)?,? [12]\d{{3}}",
)
_TIME = r"(,?[ t]\d\d?:\d\d(:\d\d(\.\d+)?)? ?([ap]m)? ?(z|utc|gmt|[-+]\d\d(:?\d\d)?)?)?"
_DATE = rf"(?i)^((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?({'|'.join(_SPELLINGS)}){_TIME}$"
_PERIODS = (365.2425, 7.0, 1.0)


def holds_dates(text: pa.Array) -> bool:
    """Return whether most cells are dates, so that a typo among them gets reported."""
    sample = text[:: len(text) // 1000 + 1]
    return (pc.mean(pc.match_substring_regex(sample, _DATE)).as_py() or 0) > 0.75


def periods_in(days: NDArray[Any]) -> list[float]:
    """Return the cycles of a year, a week and, if the dates have times, a day."""
    return list(_PERIODS[: 2 + bool(np.any(days % 1 > 0))])


def read_dates(
    sheet: Sheet, name: str, given: bool | None, usual: bool | None = None
) -> tuple[NDArray[Any], bool | None]:
    """Return each cell's days, and whether the day comes before the month, if that matters.

    The order is the one ``given``, or else what the column shows, or else the ``usual`` one.
    """
    import pandas

    encoded = as_text(sheet.table[name]).dictionary_encode("encode")
    texts, codes = encoded.dictionary, encoded.indices.to_numpy()
    parts = pc.extract_regex(texts, _NUMERIC)
    is_numeric, day_first = np.asarray(parts.is_valid()), given
    first, second = (
        np.asarray(pc.struct_field(parts, part).cast(pa.float64())) for part in ("first", "second")
    )

    def refuse(wrong: NDArray[Any], problem: str) -> None:
        for row in np.flatnonzero(wrong[codes])[:1]:
            cell = shown(texts[codes[row]].as_py())
            raise InputError(f"{sheet.locate(row)}: {cell} in column {shown(name)} {problem}")

    if day_first is None and is_numeric.any():
        days, months = (first > 12).sum(), (second > 12).sum()
        has_points = pc.any(pc.equal(pc.struct_field(parts, "mark"), ".")).as_py()
        day_first = bool(days > months) if days or months else has_points or usual
        if day_first is None:
            hint = "could have the day or the month first. Set data.day_first to true or false."
            refuse(is_numeric & (first != second), hint)
    dates = pandas.Series(pc.if_else(pc.match_substring_regex(texts, _DATE), texts, None))
    dates[(second if day_first else first) > 12] = None  # pandas would try the other order
    options: dict[str, Any] = {"errors": "coerce", "utc": True}
    times = pandas.to_datetime(dates, format="ISO8601", **options).dt.as_unit("us")
    for rows, order in ((is_numeric, bool(day_first)), (~is_numeric, False)):
        left = dates[rows & times.isna() & dates.notna()]
        with warnings.catch_warnings(action="ignore"):
            parsed = pandas.to_datetime(left, format="mixed", dayfirst=order, **options)
        times[left.index] = parsed.dt.as_unit("us")
    values = ((times - pandas.Timestamp(0, tz="UTC")) / pandas.Timedelta(days=1)).to_numpy()
    refuse(
        np.isnan(values) & np.asarray(texts.is_valid()),
        "is no date like the others. Mend or empty it, or list the column under data.categorical "
        "or data.ignore.",
    )
    return values[codes], day_first
