"""Divides a data set's labels into folds, each of which is held out from one run."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainables.data.dataset import Dataset, Split
from trainables.data.membership import is_among

FOLDS = 5


class Fold(NamedTuple):
    number: int
    of: int


HeldOut = Fold | bool
"""A run holds out a fold, the validation rows if this is True, or nothing if it is False."""


def fold_numbers(dataset: Dataset, count: int) -> NDArray[Any]:
    """Return the fold of each labelled row. Classes are dealt out evenly, and units stay whole."""
    labeled = dataset.labeled
    _, first, unit, sizes = np.unique(_units(dataset, labeled.rows), True, True, True)
    strata = np.zeros(len(first)) if dataset.transcribe else labeled.labels[first]
    order = np.lexsort((np.random.default_rng(0).random(len(first)), -sizes, strata))
    return (np.argsort(order) % count)[unit]


def most_folds(dataset: Dataset) -> int:
    return len(np.unique(_units(dataset, dataset.labeled.rows)))


def held_out_split(dataset: Dataset, held_out: HeldOut) -> Split:
    if isinstance(held_out, Fold):
        return dataset.labeled[fold_numbers(dataset, held_out.of) == held_out.number]
    return dataset.validation


def holding_out(dataset: Dataset, held_out: HeldOut) -> Dataset:
    """Return the data that a run sees. The held-out rows' groups and copies leave the pool too."""
    if not dataset.refit or held_out is False:
        return dataset
    held, labeled, pool = held_out_split(dataset, held_out), dataset.labeled, dataset.unlabeled
    labeled = labeled[~np.isin(labeled.rows, held.rows)]
    if (leaves := is_among(_units(dataset, pool), _units(dataset, held.rows))).any():
        pool = labeled.rows if leaves.all() else pool[~leaves]
    fingerprint = f"{dataset.fingerprint} without {held_out}"
    return replace(
        dataset,
        labeled=labeled,
        unlabeled=pool,
        validation=held,
        fingerprint=fingerprint,
        refit=False,
    )


def _units(dataset: Dataset, rows: NDArray[Any]) -> NDArray[Any]:
    return rows if dataset.units is None else dataset.units[rows]
