"""Holds a run's score on the test split, in the form that the record stores."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from trainables.jobs import Score

_MIN_GROUPS = 8


@dataclass(frozen=True)
class TestScore:
    """Counts mistakes and sizes by example or, if there are enough groups, by group."""

    __test__: ClassVar[bool] = False

    mistakes: NDArray[Any]
    sizes: NDArray[Any]

    @classmethod
    def of(cls, score: Score, groups: NDArray[Any] | None) -> Self:
        if groups is not None:
            names, index = np.unique(groups, return_inverse=True)
            if len(names) >= _MIN_GROUPS:
                return cls(np.bincount(index, score.mistakes), np.bincount(index, score.sizes))
        return cls(score.mistakes, score.sizes)

    @classmethod
    def from_plain(cls, plain: dict[str, list[float]]) -> Self:
        return cls(np.array(plain["mistakes"]), np.array(plain["sizes"]))

    def plain(self) -> dict[str, list[float]]:
        return {"mistakes": self.mistakes.tolist(), "sizes": self.sizes.tolist()}

    @property
    def value(self) -> float:
        return float(self.mistakes.sum() / self.sizes.sum())
