"""A data set as training sees it: encoded inputs, and the rows of each split."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import NDArray

Kind = Literal["table"]


@dataclass(frozen=True)
class Split:
    """Row numbers ``[N]``, their class numbers and, with ``data.group``, their group numbers."""

    rows: NDArray[Any]
    labels: NDArray[Any]
    groups: NDArray[Any] | None = None

    def __len__(self) -> int:
        return len(self.rows)


@dataclass(frozen=True)
class Dataset:
    """The unlabelled pool is row numbers alone, so hidden labels can't reach training."""

    kind: Kind
    inputs: NDArray[Any]
    input_shape: tuple[int, ...]
    labeled: Split
    unlabeled: NDArray[Any]
    validation: Split
    test: Split
    classes: tuple[str, ...]
    preprocessing: Mapping[str, Any]
    """Plain values that turn a raw input into a model's input."""
    fingerprint: str
    notes: tuple[str, ...] = ()
    """What the reader decided or noticed, for the user to see."""

    def sizes(self) -> dict[str, int]:
        names = ("labeled", "unlabeled", "validation", "test")
        return {name: len(getattr(self, name)) for name in names}
