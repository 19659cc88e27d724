"""Numbers the rows of all of a spec's files consecutively, as if they were one table."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainables.data.cells import as_names
from trainables.data.settings import DataSettings
from trainables.data.sheet import Sheet
from trainables.data.splits import Splits
from trainables.data.transcripts import USUAL_NAMES
from trainables.errors import InputError, choices, shown

_USUAL_TARGETS = ("label", "labels", "target", "class")


class Rows:
    def __init__(self, sheets: Sequence[tuple[str, Sheet]], settings: DataSettings) -> None:
        """Take each sheet paired with its key in the spec, the source first."""
        self._keyed, self._settings = sheets, settings
        self.sheets = [sheet for _, sheet in sheets]
        self._starts = np.cumsum([0, *map(len, self.sheets)])
        self.of: dict[str, NDArray[Any]] = {}
        for (key, sheet), start in zip(sheets, self._starts, strict=False):
            rows = np.arange(start, start + len(sheet))
            self.of[key] = np.concatenate([self.of.get(key, rows[:0]), rows])
            if sheet.kind != self.sheets[0].kind:
                raise InputError(
                    f"{sheet.name}: holds {sheet.kind} data, but {self.sheets[0].name} holds "
                    f"{self.sheets[0].kind} data."
                )
        self.target = self._find_target()

    def locate(self, row: int) -> str:
        index = np.searchsorted(self._starts, row, side="right") - 1
        return self.sheets[index].locate(row - self._starts[index])

    def targets(self) -> pa.ChunkedArray:
        """Return the target column, with nulls for unlabelled files, whose targets are not read."""
        return self._column(self.target, "data.target", read_unlabeled=False)

    def require_more_labels(self, labeled: NDArray[Any]) -> None:
        for (key, sheet), start in zip(self._keyed, self._starts, strict=False):
            if key == "more_labels" and not labeled[start : start + len(sheet)].any():
                raise InputError(f"{sheet.name}: has no label. Fill in {shown(self.target)}.")

    def groups(self, labeled: NDArray[Any]) -> NDArray[Any] | None:
        """Return each row's group index, or -1 for an unlabelled row that has no group."""
        name = self._settings.group
        if name is None:
            return None
        cells = self._column(name, "data.group", read_unlabeled=True)
        names = as_names(cells, self._settings.format_1, lower=True)
        groups: NDArray[Any] = names.dictionary_encode().indices.fill_null(-1).to_numpy()
        for row in np.flatnonzero((groups < 0) & labeled)[:1]:
            raise InputError(f"{self.locate(row)}: the group column {shown(name)} is empty.")
        apart = (rows for key, rows in self.of.items() if key not in ("unlabeled", "more_labels"))
        keyed = [rows[labeled[rows]] for rows in apart]
        for one, other in combinations(reversed(keyed), 2):
            self._refuse_shared(groups, one, other, "has the same data.group as")
        return groups

    def keep_apart(self, splits: Splits) -> Splits:
        """Keep a file that is listed twice from being both evaluated and trained on.

        An unlabelled copy is dropped, because users often list all their files as unlabelled. A
        labelled copy in another split is an error.
        """
        if not any(sheet.media and sheet.media.places for sheet in self.sheets):
            return splits
        first: dict[Hashable, int] = {}
        same = np.arange(self._starts[-1])
        for sheet, start in zip(self.sheets, self._starts, strict=False):
            if sheet.media and sheet.media.places:
                for row, place in enumerate(sheet.media.places, start):
                    same[row] = first.setdefault(place, row)
        for one, other in combinations((splits.test, splits.validation, splits.labeled), 2):
            self._refuse_shared(same, one, other, "is the same file as")
        held = same[np.concatenate([splits.test, splits.validation])]
        return replace(splits, unlabeled=splits.unlabeled[~np.isin(same[splits.unlabeled], held)])

    def _refuse_shared(
        self, keys: NDArray[Any], one: NDArray[Any], other: NDArray[Any], relation: str
    ) -> None:
        for row in one[np.isin(keys[one], keys[other])][:1]:
            twin = other[np.argmax(keys[other] == keys[row])]
            raise InputError(
                f"{self.locate(row)}: {relation} {self.locate(twin)}, in another split."
            )

    def _column(self, name: str, wanted_by: str, read_unlabeled: bool) -> pa.ChunkedArray:
        chunks = []
        for key, sheet in self._keyed:
            if key == "unlabeled" and not (read_unlabeled and sheet.match_column(name)):
                chunks.append(pa.nulls(len(sheet), pa.string()))
                continue
            # A class folder's "label" column is the target, whatever the source calls that.
            own = "label" if sheet.is_class_folder and wanted_by == "data.target" else name
            cells = sheet.table[sheet.require(own, wanted_by)]
            if pa.types.is_nested(cells.type):
                raise InputError(
                    f"{sheet.name}: {wanted_by} holds {cells.type}, not one value a row."
                )
            if pa.types.is_floating(cells.type):
                cells = pc.if_else(pc.is_nan(cells), None, cells)
            chunks += cells.cast(pa.string()).chunks
        return pa.chunked_array(chunks, pa.string())

    def _find_target(self) -> str:
        sheet, asked = self.sheets[0], self._settings.target
        if sheet.is_class_folder:
            return "label"
        if asked is not None:
            return sheet.require(asked, "data.target")
        names = sheet.table.column_names
        usual = [*_USUAL_TARGETS, *(USUAL_NAMES if sheet.kind == "audio" else ())]
        if sheet.name.endswith(".npz"):
            usual.append("y")
        # Without a usual name, the target is clear only if there is a single column.
        found = [name for name in map(sheet.match_column, usual) if name] or names
        if len(found) != 1:
            raise InputError(
                f"data.target: is required to say which column of {sheet.name} holds the labels. "
                + choices("label", names)
            )
        return str(found[0])
