"""Fits a simple model with scikit-learn, and copies what it learned into arrays."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import ExtraTreesClassifier, GradientBoostingClassifier
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import euclidean_distances

from trainables.data.dataset import Dataset, Split
from trainables.data.splits import draw
from trainables.settings import Settings
from trainables.simple import Boosting, Forest, Kernel, Linear

Array = NDArray[Any]
Arrays = dict[str, Array]
_MOST_CELLS = {Linear: 20_000_000, Kernel: 1_000_000, Forest: 1_000_000, Boosting: 2_000_000}
_MOST_ROWS = {Linear: 50_000, Kernel: 2000, Forest: 20_000, Boosting: 50_000}
"""Past either limit, a model learns from a sample of the labels, which bounds its time."""
_MOST_LEAF_VALUES, _BOOSTED_ROWS = 4_000_000, 1500
_ABSENT = -12.0
"""This is the logit of a class that has no row to learn from, as in a fold that holds its all."""


def sampled(split: Split, most: int) -> Split:
    if len(split) <= most:
        return split
    return split[draw(np.arange(len(split)), split.labels, most, 0, np.random.default_rng(0))]


def fit(settings: Settings, dataset: Dataset, split: Split) -> Arrays:
    """Return the arrays from which `trainables.simple.inference` predicts."""
    kind: Any = type(settings)
    most = min(_MOST_ROWS[kind], max(_MOST_CELLS[kind] // dataset.input_shape[0], 500))
    split, count = sampled(split, most), len(dataset.classes)
    inputs = np.asarray(dataset.inputs[split.rows], np.float32)
    present, labels = np.unique(split.labels, return_inverse=True)
    with warnings.catch_warnings(action="ignore"):  # A fit that hasn't converged just scores worse.
        arrays = _constant(inputs) if len(present) < 2 else _FITS[kind](settings, inputs, labels)
    weight = np.zeros((len(arrays["weight"]), count), np.float32)
    bias = np.full(count, _ABSENT, np.float32)
    weight[:, present], bias[present] = arrays["weight"], arrays["bias"]
    return arrays | {"weight": weight, "bias": bias}


def _constant(inputs: Array) -> Arrays:
    return {"weight": np.zeros((inputs.shape[1], 1)), "bias": np.zeros(1)}


def _linear(settings: Linear, inputs: Array, labels: Array) -> Arrays:
    model = LogisticRegression(C=settings.c, max_iter=200).fit(inputs, labels)
    return {"weight": _per_class(model.coef_.T), "bias": _per_class(model.intercept_)}


def _kernel(settings: Kernel, inputs: Array, labels: Array) -> Arrays:
    targets = np.eye(labels.max() + 1)[labels]
    distances = euclidean_distances(inputs.astype(float), squared=True)
    gamma, mean = settings.gamma / (distances.mean() or 1), targets.mean(0)
    model = KernelRidge(settings.alpha, kernel="precomputed")
    model.fit(np.exp(-gamma * distances), targets - mean)
    # Scores between 0 and 1 make roughly calibrated logits at five times their size.
    learned = {"weight": 5 * model.dual_coef_, "bias": 5 * mean, "rows": inputs}
    return learned | {"gamma": np.array([gamma], np.float32)}


def _forest(settings: Forest, inputs: Array, labels: Array) -> Arrays:
    count = labels.max() + 1
    leaves = max(_MOST_LEAF_VALUES // (settings.trees * count), 2)
    model = ExtraTreesClassifier(
        settings.trees,
        max_features=min(settings.features, 1.0),
        max_leaf_nodes=leaves if leaves < len(labels) else None,
        random_state=0,
    ).fit(inputs, labels)
    trees = [estimator.tree_ for estimator in model.estimators_]
    arrays = _joined(trees, [tree.value[:, 0] / len(trees) for tree in trees])
    return arrays | {"bias": np.zeros(count), "floor": np.array([0.04 / count], np.float32)}


def _boosting(settings: Boosting, inputs: Array, labels: Array) -> Arrays:
    model = GradientBoostingClassifier(
        n_estimators=settings.rounds,
        learning_rate=settings.rate,
        max_depth=settings.depth,
        min_samples_leaf=3,
        subsample=min(0.7, _BOOSTED_ROWS / len(labels)),
        max_features=min(settings.features, 1.0),
        random_state=0,
    ).fit(inputs, labels)
    places = np.tile(np.eye(model.estimators_.shape[1]), (settings.rounds, 1))
    trees = [estimator.tree_ for estimator in model.estimators_.ravel()]
    values = [settings.rate * t.value[:, 0] * place for t, place in zip(trees, places, strict=True)]
    grown = sum(value[tree.apply(inputs[:1])[0]] for tree, value in zip(trees, values, strict=True))
    bias = model.decision_function(inputs[:1])[0] - grown
    return _joined(trees, [*map(_per_class, values)]) | {"bias": _per_class(bias)}


def _per_class(scores: Array) -> Array:
    """Of two classes, scikit-learn scores only the second, so the first's score is 0."""
    return np.concatenate([0 * scores, scores], -1) if scores.shape[-1] == 1 else scores


def _joined(trees: Sequence[Any], values: Sequence[Array]) -> Arrays:
    """Number all trees' nodes together, leaves first. A leaf has itself as both its children."""
    starts = np.cumsum([0, *(tree.node_count for tree in trees)])
    children = np.concatenate([np.stack([t.children_left, t.children_right], 1) for t in trees])
    is_leaf = children[:, 0] < 0
    children += np.repeat(starts[:-1], np.diff(starts))[:, None]
    children[is_leaf] = np.flatnonzero(is_leaf)[:, None]
    order = np.argsort(~is_leaf, kind="stable")
    renumbered = np.argsort(order).astype(np.int32)
    exact = np.concatenate([tree.threshold for tree in trees])[order]
    rounded = exact.astype(np.float32)
    return {
        "roots": renumbered[starts[:-1]],
        "children": renumbered[children[order]],
        "feature": np.concatenate([t.feature for t in trees])[order].clip(0).astype(np.int32),
        # Rounding down leaves every float32 input on the side that it was.
        "threshold": np.where(rounded > exact, np.nextafter(rounded, -np.inf), rounded),
        "weight": np.concatenate(values)[is_leaf],
    }


_FITS: dict[Any, Any] = {Linear: _linear, Kernel: _kernel, Forest: _forest, Boosting: _boosting}
