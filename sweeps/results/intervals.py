"""How far a test score, and the gap between two, can be trusted.

An interval adds two draws: a Bayesian bootstrap over the test examples, and Student's t over the
training seeds. Part of the luck is in both, so intervals err on the wide side.
"""

from collections.abc import Sequence

import numpy as np

from sweeps.store.scores import TestScore

LEVEL = 0.95
_DRAWS = 4000
Interval = tuple[float, float]


def mean_interval(runs: Sequence[TestScore]) -> Interval:
    """For one run's plain error rate this is Jeffreys' interval, which stays wide at no errors."""
    low, high = _interval([(1, runs)], doubts=(0, 1))
    return max(low, 0.0), high


def gap_interval(better: Sequence[TestScore], worse: Sequence[TestScore]) -> Interval:
    """Of the mean error of ``worse`` less that of ``better``, paired by example."""
    return _interval([(-1, better), (1, worse)], doubts=(-1, 1))


def _interval(
    terms: Sequence[tuple[int, Sequence[TestScore]]], doubts: tuple[int, int]
) -> Interval:
    """``doubts`` are two imagined half units, as shares wrong, that keep a small sample modest."""
    rng, sizes = np.random.default_rng(0), terms[0][1][0].sizes
    mistakes = sum(sign * np.mean([run.mistakes for run in runs], 0) for sign, runs in terms)
    units, counts = np.unique(np.stack([mistakes, sizes], 1).round(9), axis=0, return_counts=True)
    units = np.concatenate([units, [[share * sizes.mean(), sizes.mean()] for share in doubts]])
    wrong, total = (rng.gamma([*counts, 0.5, 0.5], size=(_DRAWS, len(units))) @ units).T
    draws = wrong / total
    for _, runs in terms:
        if len(runs) > 1:
            error = np.std([run.value for run in runs], ddof=1) / np.sqrt(len(runs))
            draws += error * rng.standard_t(len(runs) - 1, _DRAWS)
    low, high = np.quantile(draws, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    centre = float(np.sum(mistakes) / sizes.sum())
    return min(float(low), centre), max(float(high), centre)
