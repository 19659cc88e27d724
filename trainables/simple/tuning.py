"""Chooses a simple model's settings by cross-validation, and fits it to every label."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainables.data.dataset import Dataset, Split
from trainables.data.folds import fold_numbers
from trainables.scoring.calibration import temperature
from trainables.settings import Settings
from trainables.simple import Boosting, Forest, Kernel, Linear
from trainables.simple.fitting import Arrays, fit, sampled
from trainables.simple.inference import log_probabilities

_CHOOSING_ROWS, _ROWS_AT_ONCE = 600, 20_000
_GUESSED_AHEAD = 150_000
"""A larger pool is guessed a batch at a time, because a trial sees few of its rows twice."""


@dataclass(frozen=True)
class Tuned:
    settings: Settings
    arrays: Arrays
    held_out: NDArray[Any]
    """These log-probabilities are out-of-fold if all labels train, and else for validation rows."""


def tune(name: str, dataset: Dataset, folds: int) -> Tuned:
    best, *others = grid = _grid(name, dataset)
    few, outputs = replace(dataset, labeled=sampled(dataset.labeled, _CHOOSING_ROWS)), {}
    if others:
        outputs = {settings: _out_of_fold(settings, few, folds) for settings in grid}
        best = min(grid, key=lambda settings: temperature(outputs[settings], few.labeled.labels)[1])
    arrays = fit(best, dataset, dataset.labeled)
    if not dataset.refit:
        return Tuned(best, arrays, outputs_on(arrays, dataset, dataset.validation.rows))
    is_known = others and few.labeled is dataset.labeled
    return Tuned(best, arrays, outputs[best] if is_known else _out_of_fold(best, dataset, folds))


def outputs_on(arrays: Arrays, dataset: Dataset, rows: NDArray[Any]) -> NDArray[Any]:
    blocks = np.array_split(rows, len(rows) // _ROWS_AT_ONCE + 1)
    return np.concatenate([log_probabilities(arrays, dataset.inputs[block]) for block in blocks])


def forest_teacher(dataset: Dataset) -> Callable[[NDArray[Any]], NDArray[Any]]:
    """Return a function from places in the pool to the class probabilities that a forest gives."""
    forest = fit(Forest(features=min(0.4, 60 / dataset.input_shape[0])), dataset, dataset.labeled)

    def guess(places: NDArray[Any]) -> NDArray[Any]:
        return np.exp(outputs_on(forest, dataset, dataset.unlabeled[places]))

    size = len(dataset.unlabeled)
    return guess(np.arange(size)).__getitem__ if size <= _GUESSED_AHEAD else guess


def _out_of_fold(settings: Settings, dataset: Dataset, folds: int) -> NDArray[Any]:
    labeled, numbers = dataset.labeled, fold_numbers(dataset, folds)
    outputs = np.zeros((len(labeled), len(dataset.classes)), np.float32)
    for held in (numbers == number for number in np.unique(numbers)):
        training: Split = labeled if held.all() else labeled[~held]
        outputs[held] = outputs_on(fit(settings, dataset, training), dataset, labeled.rows[held])
    return outputs


def _grid(name: str, dataset: Dataset) -> list[Settings]:
    """Return the settings to try. An encoder's features are smooth, so they need fewer."""
    width, classes, is_table = dataset.input_shape[0], len(dataset.classes), dataset.kind == "table"
    if name == "linear":
        return [Linear(c=c) for c in (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 100)]
    if name == "kernel":
        return [Kernel(gamma=g, alpha=a) for g, a in product((0.3, 1, 3, 8), (0.01, 0.1, 1))]
    some, most = round(min(0.4, 30 / width), 4), round(min(0.8, 80 / width), 4)
    if name == "forest":
        return [Forest(features=each) for each in (round(width**-0.5, 4), *[most] * is_table)]
    rounds, rate = (120, 0.08) if classes <= 3 else (max(400 // classes, 1), 0.15)
    shapes = [(4, some), *[(6, most)] * (is_table and classes <= 3)]
    return [Boosting(rounds=rounds, rate=rate, depth=d, features=f) for d, f in shapes]
