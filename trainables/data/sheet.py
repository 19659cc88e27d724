"""A sheet is a table read from a file, with a record of where each row came from."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from trainables.data.dataset import Kind
from trainables.data.media import Media
from trainables.data.reading import ColumnRole
from trainables.errors import InputError, choices, shown


def column_key(name: str) -> str:
    """Normalise a column's name, so that differences of case and spacing are ignored."""
    return " ".join(name.casefold().split())


@dataclass(frozen=True)
class Sheet:
    name: str
    table: pa.Table
    origins: NDArray[Any] | list[str]
    """This holds each row's number as a spreadsheet counts it, or its file's path in a folder."""
    delimiter: str | None = None
    media: Media | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    typed: frozenset[str] = frozenset()
    """These text columns were stored as numbers, so a point in them is always a decimal point."""
    roles: tuple[ColumnRole, ...] = ()
    """These are the columns that say where the images or clips are."""

    def __len__(self) -> int:
        return len(self.origins)

    @property
    def kind(self) -> Kind:
        return self.media.kind if self.media else "table"

    @property
    def is_class_folder(self) -> bool:
        return isinstance(self.origins, list) and self.table.column_names == ["label"]

    def is_text(self, column: str) -> bool:
        kind = self.table[column].type
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        return kind in (pa.string(), pa.large_string()) and column not in self.typed

    def locate(self, row: int) -> str:
        separator = "/" if isinstance(self.origins, list) else ", row "
        return f"{self.name}{separator}{self.origins[row]}"

    def match_column(self, column: str) -> str | None:
        """Return this sheet's spelling of ``column``, or None if it has no such column."""
        names: list[str] = self.table.column_names
        if column in names:
            return column
        return next((name for name in names if column_key(name) == column_key(column)), None)

    def require(self, column: str, wanted_by: str) -> str:
        found = self.match_column(column)
        if found is None:
            raise InputError(
                f"{self.name}: no column {shown(column)}, which {wanted_by} names. "
                + choices(column, self.table.column_names)
            )
        return found
