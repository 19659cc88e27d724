"""An objective is the supervised side of a task: its head, targets, loss f and error counts."""

from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from trainables.models.layers import log_softmax
from trainables.models.network import ExampleHead
from trainables.scoring.metrics import Score, score_outputs, score_predictions
from trainables.speech.language_model import Bigrams


class Objective(Protocol):
    def head(self, features: int) -> nn.Module: ...

    def targets(self, labels: NDArray[Any]) -> NDArray[Any]:
        """Encode labels as targets ``[B, ...]``."""

    def losses(self, outputs: Any, targets: Tensor) -> Tensor:
        """Return losses ``[P, B]``. Targets are shared or per member, and all-zero ones cost 0."""

    def likelihoods(self, outputs: Any, targets: Tensor) -> Tensor:
        """Return the log-probabilities ``[P, B, K]`` of K targets, up to a constant per example."""

    def answers(self, outputs: Any, probabilities: bool) -> NDArray[Any]:
        """Return each member's answers ``[P, B]``, or its log-probabilities if it has any."""

    def score(self, answers: NDArray[Any], labels: NDArray[Any], metric: str) -> Score:
        """Score one member's answers to a whole split."""


class Classification:
    def __init__(self, classes: tuple[str, ...], positive: int | None) -> None:
        self._count, self._positive = len(classes), positive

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

    def answers(self, outputs: Tensor, probabilities: bool) -> NDArray[Any]:
        return (log_softmax(outputs) if probabilities else outputs.argmax(-1)).cpu().numpy()

    def score(self, answers: NDArray[Any], labels: NDArray[Any], metric: str) -> Score:
        if answers.ndim == 1:
            return score_predictions(answers, labels, metric, self._positive)
        score = score_outputs(answers, answers.argmax(1), labels, metric, self._positive)
        return replace(score, outputs=answers)


def objective_for(
    classes: tuple[str, ...],
    transcribe: bool,
    positive: int | None = None,
    bigrams: Bigrams | None = None,
) -> Objective:
    if not transcribe:
        return Classification(classes, positive)
    from trainables.tasks.transcription import Transcription

    return Transcription(classes, bigrams)
