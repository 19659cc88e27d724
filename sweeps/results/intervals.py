"""Computes confidence intervals for a test score, and for the gap between two.

An interval adds two random draws: a Bayesian bootstrap over the test examples, and Student's t over
the training seeds. Some of the variance is counted in both, so intervals err on the wide side.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainables.scoring.metrics import Score

LEVEL = 0.95
_DRAWS, _MIN_GROUPS = 4000, 8
Interval = tuple[float, float]


def by_group(score: Score, groups: NDArray[Any] | None) -> Score:
    """Sum a score by group, so that whole groups are resampled, if there are enough of them."""
    if groups is not None:
        names, index = np.unique(groups, return_inverse=True)
        if len(names) >= _MIN_GROUPS:
            return Score(np.bincount(index, score.mistakes), np.bincount(index, score.sizes))
    return score


def mean_interval(runs: Sequence[Score]) -> Interval:
    """Return the mean's interval. One run's error rate gets Jeffreys', which is wide even at 0."""
    low, high = _interval([(1, runs)], priors=(0, 1))
    return max(low, 0.0), high


def gap_interval(better: Sequence[Score], worse: Sequence[Score]) -> Interval:
    """Return the interval of ``worse``'s mean error minus ``better``'s, paired by example."""
    return _interval([(-1, better), (1, worse)], priors=(-1, 1))


def _interval(terms: Sequence[tuple[int, Sequence[Score]]], priors: tuple[int, int]) -> Interval:
    """Sample the interval of a signed sum of mean errors.

    ``priors`` are the error rates of two pseudo-observations, each with half a unit's weight. They
    keep the interval of a small sample from being too narrow.
    """
    rng, sizes = np.random.default_rng(0), terms[0][1][0].sizes
    mistakes = sum(sign * np.mean([run.mistakes for run in runs], 0) for sign, runs in terms)
    # Equal examples are drawn together. Rounding makes them few, even for a metric like log loss.
    step = 2.0 ** np.floor(np.log2(np.std(mistakes) / 32 + 1e-9))
    keys = np.stack([np.round(mistakes / step), np.round(sizes, 9)], 1)
    units, unit, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    units[:, 0] = np.bincount(unit, mistakes) / counts
    units = np.concatenate([units, [[rate * sizes.mean(), sizes.mean()] for rate in priors]])
    wrong, total = (rng.gamma([*counts, 0.5, 0.5], size=(_DRAWS, len(units))) @ units).T
    draws = wrong / total
    for _, runs in terms:
        if len(runs) > 1:
            error = np.std([run.value for run in runs], ddof=1) / np.sqrt(len(runs))
            draws += error * rng.standard_t(len(runs) - 1, _DRAWS)
    low, high = np.quantile(draws, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    centre = float(np.sum(mistakes) / sizes.sum())
    return min(float(low), centre), max(float(high), centre)
