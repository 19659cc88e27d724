"""What the labelled examples say about the labels of the pool."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainables.data.dataset import Dataset

_MOST_SCORED = 100_000
"""Characters of all phrases times a clip's frames. At this, scoring them takes 0.1 s a step."""
_UNHEARD = 0.1


def label_prior(dataset: Dataset) -> tuple[NDArray[Any], NDArray[Any]]:
    """The distinct labels, and the share of the pool that each is expected to have.

    Few labels give noisy counts, so shares are drawn toward equal ones by as much of their spread
    as chance would explain (James and Stein).
    """
    if dataset.transcribe:
        labels, counts = np.unique(dataset.labeled.labels, return_counts=True)
    else:
        labels = np.arange(len(dataset.classes))
        counts = np.bincount(dataset.labeled.labels, minlength=len(labels))
    even = counts.mean()
    spread = np.square(counts - even).sum() / even
    trusted = max(1 - (len(counts) - 1) / spread, 0) if spread else 0
    return labels, (even + trusted * (counts - even)) / counts.sum()


def labels_are_known(dataset: Dataset) -> bool:
    """Whether the pool's labels are among a few seen: classes, or phrases such as commands.

    The share of transcripts heard once estimates the share of the pool never heard (Good, 1953).
    """
    if not dataset.transcribe:
        return True
    phrases, counts = np.unique(dataset.labeled.labels, return_counts=True)
    scored = len(phrases) * max(map(len, phrases)) * dataset.typical_frames()
    return scored <= _MOST_SCORED and bool((counts == 1).sum() <= _UNHEARD * counts.sum())
