"""Computes the metrics of classes. Lower is better, so F1 and AUC are scored as 1 minus each.

F1 and AUC are not means over examples. Each example is given its first-order influence on them,
which for AUC is DeLong's, so that a bootstrap can treat every metric alike.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainables.data.dataset import Dataset

Array = NDArray[Any]
OF_PROBABILITIES = ("auc", "log_loss")
"""The other metrics need only the predicted classes."""
OF_CLASSES = ("balanced_error", "f1", "auc")
"""These are means over the classes, in which a rare one counts as much as any."""
_CALIBRATION_BINS = 10
_LEAST_LOG_PROBABILITY = np.log(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Score:
    """A score is kept per example, so that every metric is ``mistakes.sum() / sizes.sum()``."""

    mistakes: Array
    sizes: Array
    outputs: Array | None = None
    """These are the transcripts that were scored or, if asked for, the log-probabilities."""

    @property
    def value(self) -> float:
        return float(self.mistakes.sum() / self.sizes.sum())

    def __getitem__(self, index: Array) -> "Score":
        outputs = None if self.outputs is None else self.outputs[index]
        return Score(self.mistakes[index], self.sizes[index], outputs)


def positive_class(dataset: Dataset) -> int | None:
    """Of two classes, return the one that F1 is about: by default the second, unless the first
    is rare."""
    if len(dataset.classes) != 2 or dataset.transcribe:
        return None
    if dataset.reading.positive is not None:
        return dataset.classes.index(dataset.reading.positive)
    return int(dataset.labeled.labels.mean() <= 0.6)


def score_predictions(predicted: Array, labels: Array, metric: str, positive: int | None) -> Score:
    wrong, ones = predicted != labels, np.ones(len(labels))
    if metric == "error":
        return Score(wrong * ones, ones)
    if metric == "balanced_error":
        counts = np.bincount(labels)
        weights = len(labels) / np.count_nonzero(counts) / counts[labels]
        return Score(wrong * weights, weights)
    # A class's 1 − F1 is (FP + FN) / (labelled + predicted). An example bears on two classes.
    ends = np.stack([labels, predicted])
    sizes = np.bincount(ends.ravel(), minlength=2)
    losses = np.bincount(ends.ravel(), np.tile(wrong, 2), 2) / sizes.clip(1)
    counted = sizes > 0 if positive is None else np.arange(2) == positive
    influence = (counted[ends] * (wrong - losses[ends]) / sizes[ends]).sum(0) / counted.sum()
    return Score(losses[counted].mean() + len(labels) * influence, ones)


def score_probabilities(outputs: Array, labels: Array, metric: str, by_size: bool = False) -> Score:
    """Score log-probabilities. With several classes, AUC is the mean of each against the rest.

    With ``by_size``, that mean weighs each class by its number of examples.
    """
    count, classes = len(labels), np.unique(labels)
    if metric == "log_loss":
        losses = -outputs[np.arange(count), labels].clip(_LEAST_LOG_PROBABILITY)
        return Score(losses.astype(float), np.ones(count))
    if len(classes) < 2:
        return Score(np.full(count, 0.5), np.ones(count))
    mistakes = np.zeros(count)
    for number in classes:
        own, scores = labels == number, outputs[:, number]
        if outputs.shape[1] == 2:  # Log-odds keep their order where probabilities round to 1.
            scores = scores - outputs[:, 1 - number]
        beaten = 1 - _placements(scores[own], scores[~own])
        beating = _placements(scores[~own], scores[own])
        loss, weight = beaten.mean(), own.mean() if by_size else 1 / len(classes)
        mistakes[own] += weight * (loss + (beaten - loss) * count / len(beaten))
        mistakes[~own] += weight * (loss + (beating - loss) * count / len(beating))
    return Score(mistakes, np.ones(count))


def score_outputs(
    outputs: Array, predicted: Array, labels: Array, metric: str, positive: int | None
) -> Score:
    if metric in OF_PROBABILITIES:
        return score_probabilities(outputs, labels, metric)
    return score_predictions(predicted, labels, metric, positive)


def usual_metrics(
    outputs: Array, predicted: Array, labels: Array, positive: int | None
) -> dict[str, float]:
    """Return every metric as it is usually given, so that a higher F1 or AUC is better."""
    names = ("error", "balanced_error", "f1", *OF_PROBABILITIES)
    found = {n: score_outputs(outputs, predicted, labels, n, positive).value for n in names}
    found |= {name: 1 - found[name] for name in ("f1", "auc")}
    return found | {"calibration_error": calibration_error(outputs, labels)}


def calibration_error(outputs: Array, labels: Array) -> float:
    """Return the expected gap between confidence and accuracy, over ten equal ranges of it."""
    confidence, is_right = np.exp(outputs.max(1)), outputs.argmax(1) == labels
    bins = (confidence * _CALIBRATION_BINS).astype(int).clip(max=_CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - is_right)).sum() / len(labels))


def _placements(scores: Array, others: Array) -> Array:
    """Return the fraction of ``others`` that lie below each score, with ties counted as half."""
    others = np.sort(others)
    below = np.searchsorted(others, scores) + np.searchsorted(others, scores, "right")
    return below / (2 * len(others))
