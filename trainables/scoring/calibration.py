"""Fits a blend's weights, biases and threshold to predictions of held-out labels.

Everything is fitted by log loss, which tells models apart with far fewer labels than an error rate
does. Each penalty is worth a few examples, so it matters only while labels are few.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainables.scoring.blend import Blend, Member, log_softmax

Array = NDArray[Any]
_FLOOR = 1e-3
"""This is added to each probability in the loss, so that one wrong label can't decide the fit."""
_TOWARD_ONE, _TOWARD_ZERO = 2.0, 6.0
"""These penalise the distance of the weights' sum from 1, and the biases."""
_LEAST_SHARE = 0.05
"""A member with a smaller share is dropped, because it would only slow predictions down."""
_MOST_VALUES = 200_000


def temperature(outputs: Array, labels: Array) -> tuple[float, float]:
    """Return the factor that best calibrates a model's logits, and its mean loss with that."""

    def loss(point: Array) -> tuple[float, Array]:
        total, gradient = _loss(outputs * np.exp(point), labels)
        return total + point[0] ** 2, (gradient * outputs).sum() * np.exp(point) + 2 * point

    best = _minimised(loss, np.zeros(1), [(-3, 3)])
    return float(np.exp(best[0])), loss(best)[0] / len(labels)


def fit_blend(
    outputs: Mapping[str, Array],
    labels: Array,
    prior: Mapping[str, float],
    classes: Sequence[str],
    metric: str,
    positive: int | None,
    firmness: float = 4.0,
) -> Blend:
    """Fit a blend of the models in ``prior``, which holds the shares expected before any label.

    ``firmness`` weighs the penalty on the weights' squared distance from those shares.
    """
    rows = np.random.default_rng(0).permutation(len(labels))[: _MOST_VALUES // len(classes) + 500]
    labels, sample = labels[rows], {name: outputs[name][rows].astype(float) for name in prior}
    factors = {name: temperature(own, labels)[0] for name, own in sample.items()}
    blend, names = _blend(factors, {}), list(prior)
    while len(prior) > 1:
        stacked = np.stack([log_softmax(factors[name] * sample[name]) for name in names])
        weights, biases = _weights(
            stacked, labels, np.array([prior[name] for name in names]), firmness
        )
        scaled = {
            n: factors[n] * max(weight, 1e-6) for n, weight in zip(names, weights, strict=True)
        }
        blend = _blend(scaled, _by_class(classes, biases))
        names = [name for name, share in blend.shares(sample).items() if share >= _LEAST_SHARE]
        if len(names) in (0, len(scaled)):
            break
    if metric not in ("balanced_error", "f1"):
        return blend
    offsets = _offsets(blend.answers(sample, classes)[0], labels, metric, positive)
    return blend.model_copy(update={"offsets": _by_class(classes, offsets)})


def _blend(weights: Mapping[str, float], biases: dict[str, float]) -> Blend:
    members = {name: Member(weight=float(f"{weight:.4g}")) for name, weight in weights.items()}
    return Blend(members=members, biases=biases)


def _weights(stacked: Array, labels: Array, prior: Array, firmness: float) -> tuple[Array, Array]:
    """Return the weights of calibrated members ``[M, N, C]``, and each class's bias."""
    prior, count = prior / prior.sum(), len(prior)

    def loss(point: Array) -> tuple[float, Array]:
        weights, biases = point[:count], point[count:]
        total, gradient = _loss(np.tensordot(weights, stacked, 1) + biases, labels)
        apart, excess = weights - prior * weights.sum(), weights.sum() - 1
        total += firmness * apart @ apart + _TOWARD_ONE * excess**2
        by_weight = np.tensordot(stacked, gradient, 2) + 2 * _TOWARD_ONE * excess
        by_weight += 2 * firmness * (apart - apart @ prior)
        by_bias = gradient.sum(0) + 2 * _TOWARD_ZERO * biases
        return total + _TOWARD_ZERO * biases @ biases, np.concatenate([by_weight, by_bias])

    start = np.concatenate([prior, np.zeros(stacked.shape[2])])
    best = _minimised(loss, start, [(0, None)] * count + [(None, None)] * stacked.shape[2])
    return best[:count], best[count:]


def _loss(logits: Array, labels: Array) -> tuple[float, Array]:
    """Return the summed log loss, and its gradient with respect to the logits."""
    gradient, places = np.exp(log_softmax(logits)), (np.arange(len(labels)), labels)
    right = gradient[places]
    gradient[places] -= 1
    return -np.log(right + _FLOOR).sum(), gradient * (right / (right + _FLOOR))[:, None]


def _minimised(loss: Callable[[Array], tuple[float, Array]], start: Array, bounds: Any) -> Array:
    from scipy.optimize import minimize

    return minimize(loss, start, jac=True, bounds=bounds, options={"ftol": 1e-7}).x


def _offsets(outputs: Array, labels: Array, metric: str, positive: int | None) -> Array:
    """Choose the offsets with the best score. Of several classes, rarer ones are raised more.

    Each example counts partly as its label and partly as its probabilities, which smooths the
    score. On a few labels alone, the best threshold would be luck.
    """
    count = outputs.shape[1]
    trust = len(labels) / (len(labels) + 300 * count)
    truth = (1 - trust) * np.exp(outputs)
    truth[np.arange(len(labels)), labels] += trust
    sizes = truth.sum(0) + 1e-9

    def score(offsets: Array) -> float:
        predicted = (outputs + offsets).argmax(1)
        hits = np.bincount(predicted, truth[np.arange(len(labels)), predicted], count)
        if metric == "balanced_error":
            return float(np.mean(hits / sizes))
        f1 = 2 * hits / (sizes + np.bincount(predicted, minlength=count))
        return float(f1.mean() if positive is None else f1[positive])

    if positive is None:
        rarity = np.log(sizes.max() / sizes.clip(1))
        candidates = np.linspace(0, 1.5, 31)[:, None] * rarity
    else:
        candidates = np.linspace(-6, 6, 121)[:, None] * (np.arange(2) == positive)
    scores = np.array([*map(score, candidates)])
    tied = np.flatnonzero(scores >= scores.max() - 1e-12)
    return candidates[tied[len(tied) // 2]]


def _by_class(classes: Sequence[str], values: Array) -> dict[str, float]:
    return {name: v for name, v in zip(classes, values.round(3).tolist(), strict=True) if v}
