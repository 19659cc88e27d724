"""Keeps the arrays of a long table on disk while it is encoded, so that they don't add up."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from trainables.errors import InputError

LONG_ROWS = 1 << 16
"""A table of fewer rows stays in memory."""
_ROWS_AT_ONCE = 1 << 13


@dataclass(frozen=True)
class Spooled:
    """This array is on disk. Indexing it gives a copy, and leaves none of the file in memory."""

    file: IO[bytes]
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: NDArray[Any] | slice) -> NDArray[Any]:
        return np.require(self.mapped()[index], requirements="O")

    def mapped(self) -> NDArray[Any]:
        """Return a read-only view, which stays valid after the spool is closed."""
        if not prod(self.shape):
            return np.empty(self.shape, self.dtype)
        return np.asarray(np.memmap(self.file, self.dtype, "r", self.offset, self.shape))


type Kept = NDArray[Any] | Spooled


@dataclass(frozen=True)
class Spool:
    """A spool appends arrays to a file that has no name. Without a file, it keeps them as given."""

    file: IO[bytes] | None = None
    folder: Path | None = None

    def keep(self, array: NDArray[Any]) -> Kept:
        return array if self.file is None else self._append(self.file, [array], len(array))

    def joined(self, make: Callable[[slice], NDArray[Any]], rows: int) -> NDArray[Any]:
        """Return one array of what ``make`` gives for consecutive slices of ``rows`` rows."""
        if self.file is None:
            return make(slice(rows))
        parts = (slice(first, first + _ROWS_AT_ONCE) for first in range(0, rows, _ROWS_AT_ONCE))
        return self._append(self.file, map(make, parts), rows).mapped()

    def _append(self, file: IO[bytes], blocks: Iterable[NDArray[Any]], rows: int) -> Spooled:
        offset = end = file.seek(0, 2)
        for block in blocks:
            try:
                file.seek(end)  # NumPy moves the position whenever it maps the file.
                end += file.write(block.ravel().data)
                file.flush()
            except OSError as error:
                raise InputError(
                    f"{self.folder}: can't be written: {error.strerror}. A long table is encoded "
                    "there, so set SEMISWEEP_HOME to a folder that has room."
                ) from None
        return Spooled(file, offset, (rows, *block.shape[1:]), block.dtype)


IN_MEMORY = Spool()


@contextmanager
def spool_for(rows: int, folder: Path) -> Iterator[Spool]:
    """Yield a spool in ``folder`` if the table is long and the folder can be written."""
    file = None
    if rows >= LONG_ROWS:
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (it is closed below)
    try:
        yield Spool(file, folder)
    finally:
        if file:
            with suppress(OSError):  # Closing tries again a write that was already reported.
                file.close()
