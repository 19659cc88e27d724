"""Says which example a row is, so that it can be shown, and found again in other data."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainables.data.cache import Cache
from trainables.data.cells import as_names, as_text
from trainables.data.columns import FittedTable
from trainables.data.raw_sources import content_keys, only_rows, raw_media, text_keys
from trainables.data.reading import ColumnRole
from trainables.data.sheet import Sheet, column_key

Index = NDArray[Any]
INPUT_ROLES = ("number", "category", "date", "text")
_SHOWN_COLUMNS, _SHOWN_CHARACTERS = 8, 400


def in_sheets(sheets: Sequence[Sheet], rows: Index) -> Iterator[tuple[Sheet, Index]]:
    """Yield each sheet that has any of the ascending ``rows``, with its own numbers for them."""
    start = 0
    for sheet in sheets:
        if len(own := rows[(rows >= start) & (rows < start + len(sheet))] - start):
            yield sheet, own
        start += len(sheet)


def table_keys(
    sheets: Sequence[Sheet], table: FittedTable, rows: Index, group: str | None
) -> Index:
    """Hash the rows' inputs as they were understood, whatever their spelling, order or split.

    Equal rows of different groups are different examples.
    """

    def of_names(name: str) -> Index:
        parts = (
            as_names(sheet.table[sheet.match_column(name)].take(own), False, lower=True)
            for sheet, own in in_sheets(sheets, rows)
        )
        names = pa.concat_arrays(list(parts)).fill_null("").dictionary_encode()
        return text_keys(names.dictionary)[names.indices.to_numpy()].astype("<u4")

    found = {column_key(group): of_names(group)} if group else {}
    for column, cells in zip(table.columns, table.cells, strict=True):
        if "categories" in column:
            keys = of_names(column["name"])
        elif "text" in column:
            keys = cells[rows]
        else:  # Single precision forgives the last digits, which saving a file again may change.
            keys = np.nan_to_num(cells[rows] + 0.0, nan=np.inf).astype("<f4").view("<u4")
        found[column_key(column["name"])] = keys.astype("<u4")
    return content_keys(map(bytes, np.stack([found[name] for name in sorted(found)], 1)))


def media_keys(sheets: Sequence[Sheet], rows: Index, cache: Cache) -> Index:
    return raw_media(only_rows(sheets, rows), cache).keys[:, 0]


def describe(
    sheets: Sequence[Sheet], roles: Collection[ColumnRole], rows: Index, keys: Index
) -> pa.Table:
    """Return the `origins` of ascending rows, with each one's ``input``, key and ``index``."""
    found = origins(sheets, rows).append_column("input", _excerpts(sheets, roles, rows))
    return found.append_column("example", pa.array(keys)).append_column("index", pa.array(rows))


def origins(sheets: Sequence[Sheet], rows: Index) -> pa.Table:
    """Return the number of each row's ``sheet``, with its ``row`` there, its ``file``, or both."""
    parts = []
    for sheet, own in in_sheets(sheets, rows):
        numbers, files = pa.nulls(len(own), pa.int64()), pa.nulls(len(own), pa.string())
        if isinstance(sheet.origins, list):
            files = pa.array([sheet.origins[row] for row in own])
        else:
            numbers = pa.array(sheet.origins[own], pa.int64())
            listed = [role.name for role in sheet.roles if role.role == "input"]
            if listed and listed[0] in sheet.table.column_names:
                files = as_text(sheet.table[listed[0]].take(own))
        place = pa.repeat(next(n for n, each in enumerate(sheets) if each is sheet), len(own))
        parts.append(pa.table({"sheet": place, "row": numbers, "file": files}))
    return pa.concat_tables(parts)


def _excerpts(sheets: Sequence[Sheet], roles: Collection[ColumnRole], rows: Index) -> pa.Array:
    """Return the start of each row's inputs as one line, with any free text first."""
    inputs = sorted((r for r in roles if r.role in INPUT_ROLES), key=lambda r: r.role != "text")
    if not inputs:
        return pa.nulls(len(rows), pa.string())
    parts = []
    for sheet, own in in_sheets(sheets, rows):
        cells = []
        for role in inputs[:_SHOWN_COLUMNS]:
            text = as_text(sheet.table[sheet.match_column(role.name)].take(own)).fill_null("")
            name = f"{role.name}: " * (len(inputs) > 1)
            cells.append(pc.binary_join_element_wise(name, text, ""))
        joined = pc.binary_join_element_wise(*cells, *["…"] * (len(inputs) > len(cells)), " · ")
        parts.append(pc.utf8_slice_codeunits(joined, 0, _SHOWN_CHARACTERS))
    return pa.concat_arrays(parts)


def pair_up(ones: Index, others: Index) -> tuple[Index, Index]:
    """Return the places of equal keys in both arrays. Each place is used once, first with first."""
    order, other_order = np.argsort(ones, kind="stable"), np.argsort(others, kind="stable")
    keys, other_keys = ones[order], others[other_order]
    places = np.searchsorted(other_keys, keys) + np.arange(len(keys)) - np.searchsorted(keys, keys)
    is_found = places < np.searchsorted(other_keys, keys, "right")
    return order[is_found], other_order[places[is_found]]
