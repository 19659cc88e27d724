"""Defines a blend, which turns its members' log-probabilities into an export's answers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, FiniteFloat

from trainables.settings import Positive, Settings


class Member(Settings):
    weight: Positive = 1.0
    model: dict[str, Any] | None = None
    params: dict[str, Any] | None = None
    """The config's own method leaves out both, and a simple model has no ``model``."""


class Blend(Settings):
    """The probabilities are ``softmax(Σ weight · log p + biases)``. One member is only calibrated.

    The prediction is the class with the greatest log-probability plus offset, so ``offsets`` move
    the threshold and leave the probabilities alone. Both mappings are by class name.
    """

    members: dict[str, Member] = Field(min_length=1)
    biases: dict[str, FiniteFloat] = Field(default_factory=dict)
    offsets: dict[str, FiniteFloat] = Field(default_factory=dict)

    def answers(
        self, outputs: Mapping[str, NDArray[Any]], classes: Sequence[str]
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return log-probabilities ``[N, C]`` and classes ``[N]``, from the members' logits."""
        total: Any = sum(member.weight * outputs[name] for name, member in self.members.items())
        if self.biases:
            total += np.array([self.biases.get(name, 0) for name in classes])
        blended = log_softmax(total)
        if not self.offsets:
            return blended, blended.argmax(1)
        return blended, (blended + [self.offsets.get(name, 0) for name in classes]).argmax(1)

    def shares(self, outputs: Mapping[str, NDArray[Any]]) -> dict[str, float]:
        """Return how far each member moves the logits, as a fraction of all. A weight alone doesn't
        say, because it also undoes the scale of its member's outputs."""
        moves = {
            name: member.weight * float(np.ptp(outputs[name], axis=1).mean()) + 1e-12
            for name, member in self.members.items()
        }
        return {name: move / sum(moves.values()) for name, move in moves.items()}


def log_softmax(logits: NDArray[Any]) -> NDArray[Any]:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
