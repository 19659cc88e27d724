"""The supervised side of a task: its head, targets, loss f and mistakes."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from trainables.data.dataset import Split
from trainables.models.layers import log_softmax
from trainables.models.network import ExampleHead


class Objective(Protocol):
    def head(self, features: int) -> nn.Module: ...

    def targets(self, labels: NDArray[Any]) -> NDArray[Any]:
        """``[B, ...]``."""

    def losses(self, outputs: Any, targets: Tensor) -> Tensor:
        """``[P, B]``, for targets that members share or for each one's own. Zeros cost nothing."""

    def likelihoods(self, outputs: Any, targets: Tensor) -> Tensor:
        """``[P, B, K]``: each example's log-probability of each of K targets, plus any constant."""

    def mistakes(self, outputs: Any, labels: NDArray[Any], metric: str) -> NDArray[Any]:
        """``[P, B]``."""

    def weigh(self, split: Split, metric: str) -> tuple[NDArray[Any], NDArray[Any]]:
        """For each example, the weight of a mistake and its size in the metric's denominator."""


class Classification:
    def __init__(self, classes: tuple[str, ...]) -> None:
        self._count = len(classes)

    def head(self, features: int) -> nn.Module:
        return ExampleHead(features, self._count)

    def targets(self, labels: NDArray[Any]) -> NDArray[Any]:
        """Class probabilities."""
        return np.asarray(labels[:, None] == np.arange(self._count))

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return -(log_softmax(outputs) * targets).sum(-1)

    def likelihoods(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The K targets are the classes, in order."""
        return outputs

    def mistakes(self, outputs: Tensor, labels: NDArray[Any], metric: str) -> NDArray[Any]:
        return np.asarray(outputs.argmax(-1).cpu().numpy() != labels)

    def weigh(self, split: Split, metric: str) -> tuple[NDArray[Any], NDArray[Any]]:
        weights = np.ones(len(split))
        if metric == "balanced_error":
            counts = np.bincount(split.labels)
            weights = len(split) / np.count_nonzero(counts) / counts[split.labels]
        return weights, weights


def objective_for(classes: tuple[str, ...], transcribe: bool) -> Objective:
    if not transcribe:
        return Classification(classes)
    from trainables.tasks.transcription import Transcription

    return Transcription(classes)
