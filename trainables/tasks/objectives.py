"""An objective is the supervised side of a task: its head, targets, loss f and error counts."""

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
        """Encode labels as targets ``[B, ...]``."""

    def losses(self, outputs: Any, targets: Tensor) -> Tensor:
        """Return losses ``[P, B]``. Targets are shared or per member, and all-zero ones cost 0."""

    def likelihoods(self, outputs: Any, targets: Tensor) -> Tensor:
        """Return the log-probabilities ``[P, B, K]`` of K targets, up to a constant per example."""

    def mistakes(self, outputs: Any, labels: NDArray[Any], metric: str) -> NDArray[Any]:
        """Return each member's number of errors on each example, ``[P, B]``."""

    def metric_weights(self, split: Split, metric: str) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return each example's weight for errors, and its size in the metric's denominator."""


class Classification:
    def __init__(self, classes: tuple[str, ...]) -> None:
        self._count = len(classes)

    def head(self, features: int) -> nn.Module:
        return ExampleHead(features, self._count)

    def targets(self, labels: NDArray[Any]) -> NDArray[Any]:
        """Encode labels as one-hot vectors."""
        return np.asarray(labels[:, None] == np.arange(self._count))

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return -(log_softmax(outputs) * targets).sum(-1)

    def likelihoods(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the logits, because the K targets are the classes in order."""
        return outputs

    def mistakes(self, outputs: Tensor, labels: NDArray[Any], metric: str) -> NDArray[Any]:
        return np.asarray(outputs.argmax(-1).cpu().numpy() != labels)

    def metric_weights(self, split: Split, metric: str) -> tuple[NDArray[Any], NDArray[Any]]:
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
