"""Computes confidence intervals for a test score, and for the gap between two.

An interval adds two random draws: a Bayesian bootstrap over the test examples, and Student's t over
the training seeds. Some of the variance is counted in both, so intervals err on the wide side.
"""

from collections.abc import Sequence

import numpy as np

from sweeps.store.scores import TestScore

LEVEL = 0.95
_DRAWS = 4000
Interval = tuple[float, float]


def mean_interval(runs: Sequence[TestScore]) -> Interval:
    """Return the mean's interval. One run's error rate gets Jeffreys', which is wide even at 0."""
    low, high = _interval([(1, runs)], priors=(0, 1))
    return max(low, 0.0), high


def gap_interval(better: Sequence[TestScore], worse: Sequence[TestScore]) -> Interval:
    """Return the interval of ``worse``'s mean error minus ``better``'s, paired by example."""
    return _interval([(-1, better), (1, worse)], priors=(-1, 1))


def _interval(
    terms: Sequence[tuple[int, Sequence[TestScore]]], priors: tuple[int, int]
) -> Interval:
    """Sample the interval of a signed sum of mean errors.

    ``priors`` are the error rates of two pseudo-observations, each with half a unit's weight. They
    keep the interval of a small sample from being too narrow.
    """
    rng, sizes = np.random.default_rng(0), terms[0][1][0].sizes
    mistakes = sum(sign * np.mean([run.mistakes for run in runs], 0) for sign, runs in terms)
    units, counts = np.unique(np.stack([mistakes, sizes], 1).round(9), axis=0, return_counts=True)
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
