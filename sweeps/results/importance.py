"""Estimates which parameters decided the trials' scores, and keeps only those that clearly did.

Ranks are regressed on a quadratic in each parameter. A parameter's importance is the share of their
variation that the others can't explain, so it gets no credit for values that the sampler drew
alongside good ones. It is kept if a partial F-test passes, with Bonferroni's correction.
"""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtrc

from dashboards.report.tables import Axis
from sweeps.store.ranking import rank_key
from sweeps.store.record import Trial

_LEVEL, _LEAST_SHARE, _SPARE_TRIALS, _MOST_TRIALS = 0.05, 0.02, 5, 2000


def importance(
    trials: Sequence[Trial], axes: Sequence[Axis], late: Collection[str]
) -> dict[str, float] | None:
    """Return each clear share, or None if the trials are too few to test any parameter.

    A pruned trial never applied the ``late`` parameters, so only complete ones speak for those.
    Siblings share all the rest, so they would count their trunk's settings again.
    """
    trunks = [trial for trial in trials if trial.parent is None]
    complete = [trial for trial in trials if trial.state == "complete"]
    early = [axis for axis in axes if axis.name not in late]
    later = [axis for axis in axes if axis.name in late]
    tests = _tests(trunks, early, [])
    if any(trial.parent is not None for trial in complete):
        tests |= _tests(complete, later, None)
    else:
        tests |= _tests(complete, later, early)
    if not tests:
        return None
    return {
        name: share
        for name, (share, chance) in tests.items()
        if chance < _LEVEL / len(tests) and share >= _LEAST_SHARE
    }


def _tests(
    trials: Sequence[Trial], axes: Sequence[Axis], others: Sequence[Axis] | None
) -> dict[str, tuple[float, float]]:
    """Return the share and p-value of each of ``axes``, given ``others`` or else the family."""
    trials = sorted(trials, key=lambda trial: trial.number)[:_MOST_TRIALS]
    if not trials or not axes:
        return {}
    # Ties in the score stay ties, and aren't broken by the loss or the trial's number.
    keys = np.array([(2, 0) if trial.diverged else rank_key(trial)[:2] for trial in trials])
    _, group, sizes = np.unique(keys, return_inverse=True, return_counts=True, axis=0)
    ranks = (sizes.cumsum() - sizes / 2)[group]
    blocks = {axis.name: _columns(axis, trials) for axis in (*axes, *(others or ()))}
    families = np.array([trial.family if others is None else 0 for trial in trials])
    base = families[:, None] == np.unique(families)

    def fit(without: str | None) -> tuple[float, int]:
        design = np.hstack([base, *(b for name, b in blocks.items() if name != without)])
        weights, _, rank, _ = np.linalg.lstsq(design.astype(float), ranks)
        return float(np.square(ranks - design @ weights).sum()), int(rank)

    (residual, rank), total = fit(None), np.square(ranks - ranks.mean()).sum() + 1e-6
    if (spare := len(trials) - rank) < _SPARE_TRIALS:
        return {}
    found = {}
    for axis in axes:
        reduced, reduced_rank = fit(axis.name)
        if degrees := rank - reduced_rank:
            explained = max(reduced - residual, 0)
            ratio = explained / degrees / (residual / spare + 1e-9)
            found[axis.name] = explained / total, float(fdtrc(degrees, spare, ratio))
    return found


def _columns(axis: Axis, trials: Sequence[Trial]) -> NDArray[Any]:
    is_active = np.array([axis.is_active(trial.params) for trial in trials])
    places = np.array(
        [
            axis.position(t.params[axis.name]) if on else 0
            for t, on in zip(trials, is_active, strict=True)
        ]
    )
    if axis.options:
        return (places[:, None] == np.unique(places)[1:]) * is_active[:, None]
    return np.stack([places, places**2], 1)
