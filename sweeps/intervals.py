"""How far a test score can be trusted."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from trainables.jobs import Score

LEVEL = 0.95
_DRAWS = 4000
_GROUPS_ENOUGH = 8


@dataclass(frozen=True)
class TestScore:
    """Mistakes and sizes by independent unit: an example or, given enough of them, a group."""

    __test__: ClassVar[bool] = False

    mistakes: NDArray[Any]
    sizes: NDArray[Any]

    @classmethod
    def of(cls, score: Score, groups: NDArray[Any] | None) -> Self:
        if groups is not None:
            names, index = np.unique(groups, return_inverse=True)
            if len(names) >= _GROUPS_ENOUGH:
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

    def interval(self) -> tuple[float, float]:
        """A Bayesian bootstrap with half a right and half a wrong unit added.

        For a plain error rate that is Jeffreys' interval, which stays wide at zero errors.
        """
        units, counts = np.unique(
            np.stack([self.mistakes, self.sizes], 1), axis=0, return_counts=True
        )
        size = self.sizes.mean()
        units = np.concatenate([units, [[0, size], [size, size]]])
        weights = np.random.default_rng(0).gamma([*counts, 0.5, 0.5], size=(_DRAWS, len(units)))
        mistakes, sizes = (weights @ units).T
        low, high = np.quantile(mistakes / sizes, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
        return min(float(low), self.value), max(float(high), self.value)
