"""Keeps decoded inputs in memory-mapped files, so that a node's workers use a single copy."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class MappedArray:
    """Presents several files as one array of images or frames. It pickles as paths, not data."""

    paths: tuple[Path, ...]
    item_shape: tuple[int, ...]
    dtype: str

    def __reduce__(self) -> tuple[Any, ...]:
        return MappedArray, (self.paths, self.item_shape, self.dtype)

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    @property
    def nbytes(self) -> int:
        return len(self) * prod(self.item_shape) * np.dtype(self.dtype).itemsize

    def __getitem__(self, index: NDArray[Any]) -> NDArray[Any]:
        if len(self._parts) == 1:
            return self._parts[0].take(index, axis=0)
        items, start = np.empty((*index.shape, *self.item_shape), self.dtype), 0
        for part in self._parts:
            inside = (start <= index) & (index < start + len(part))
            items[inside] = part[index[inside] - start]
            start += len(part)
        return items

    @cached_property
    def _parts(self) -> list[NDArray[Any]]:
        maps = (np.memmap(path, self.dtype, "r") for path in self.paths)
        return [np.asarray(flat).reshape(-1, *self.item_shape) for flat in maps]
