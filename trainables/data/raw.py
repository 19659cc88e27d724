"""Describes the images, clips or texts that a pretrained encoder is to be given."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

FRAMES_A_SECOND = 50
"""Every supported encoder of sound makes this many."""


@dataclass(frozen=True)
class RawInputs:
    """Each input is known by a hash of its content, so it is encoded once, wherever it turns up."""

    keys: NDArray[Any]
    """This is ``[rows, inputs in a row]``. Only a table can have several inputs in a row."""
    read: Callable[[NDArray[Any]], Iterator[Any]]
    """Given ascending indices into the flattened keys, this yields those inputs. Each can be sent
    to a machine that has none of the user's files."""

    def unique(self, rows: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the distinct keys of ``rows``, and an index for `read` of each, ascending."""
        width = self.keys.shape[1]
        places = (np.sort(rows)[:, None] * width + np.arange(width)).ravel()
        first = places[np.sort(np.unique(self.keys.ravel()[places], return_index=True)[1])]
        return self.keys.ravel()[first], first

    def sample(self, rows: NDArray[Any], count: int, others: NDArray[Any] | None) -> NDArray[Any]:
        """Return the ``count`` rows with the lowest hashes. That is a fair sample which hardly
        changes when files are added, renamed or labelled. ``others`` hash a table's other cells."""
        hashes = self.keys[rows].sum(1) + (np.uint64(0) if others is None else others[rows])
        return np.sort(rows[np.argsort(hashes, kind="stable")[:count]])
