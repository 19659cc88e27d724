"""Finds which of many hashes are among others."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def is_among(keys: NDArray[Any], others: NDArray[Any]) -> NDArray[Any]:
    """Return `np.isin` of integers. That sorts both arrays together, which takes ten times the
    memory of a long one."""
    if not len(others):
        return np.zeros(len(keys), bool)
    ordered = np.sort(others)
    found: NDArray[Any] = ordered.take(np.searchsorted(ordered, keys), mode="clip") == keys
    return found
