"""A table read from a file, which remembers where each row came from."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from trainables.errors import InputError, choices, shown


def column_key(name: str) -> str:
    """What two spellings of one column's name share."""
    return " ".join(name.casefold().split())


@dataclass(frozen=True)
class Sheet:
    name: str
    table: pa.Table
    row_numbers: NDArray[Any]
    """As a spreadsheet would number them."""
    delimiter: str | None = None

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def locate(self, row: int) -> str:
        return f"{self.name}, row {self.row_numbers[row]}"

    def find(self, column: str) -> str | None:
        """This sheet's spelling of ``column``, if it has one."""
        names: list[str] = self.table.column_names
        if column in names:
            return column
        return next((name for name in names if column_key(name) == column_key(column)), None)

    def require(self, column: str, wanted_by: str) -> str:
        found = self.find(column)
        if found is None:
            raise InputError(
                f"{self.name}: no column {shown(column)}, which {wanted_by} names. "
                + choices(column, self.table.column_names)
            )
        return found
