"""Estimates the label distribution of the unlabelled pool from the labelled examples."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainables.data.dataset import Dataset

_MAX_SCORING_COST = 100_000
"""This caps phrases × longest phrase × frames per clip. At the cap, scoring takes 0.1 s a step."""
_MAX_UNSEEN_FRACTION = 0.1


def label_prior(dataset: Dataset) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the distinct labels, and the proportion of the pool expected to have each.

    Few labels give noisy counts, so the proportions are shrunk toward uniform by as much of their
    spread as chance would explain (James-Stein shrinkage).
    """
    if dataset.transcribe:
        labels, counts = np.unique(dataset.labeled.labels, return_counts=True)
    else:
        labels = np.arange(len(dataset.classes))
        counts = np.bincount(dataset.labeled.labels, minlength=len(labels))
    mean_count = counts.mean()
    chi_squared = np.square(counts - mean_count).sum() / mean_count
    weight = max(1 - (len(counts) - 1) / chi_squared, 0) if chi_squared else 0
    return labels, (mean_count + weight * (counts - mean_count)) / counts.sum()


def labels_are_known(dataset: Dataset) -> bool:
    """Return whether the pool's labels come from a small known set: classes or fixed phrases.

    The fraction of transcripts that occur once estimates the fraction of the pool whose transcripts
    were never seen (Good, 1953).
    """
    if not dataset.transcribe:
        return True
    phrases, counts = np.unique(dataset.labeled.labels, return_counts=True)
    cost = len(phrases) * max(map(len, phrases)) * dataset.typical_frames()
    few_unseen = bool((counts == 1).sum() <= _MAX_UNSEEN_FRACTION * counts.sum())
    return cost <= _MAX_SCORING_COST and few_unseen
