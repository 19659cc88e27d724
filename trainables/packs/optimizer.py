"""AdamW, SGD and Nesterov SGD here give each member its own learning rate and weight decay.

They match those of ``torch.optim``, which take no per-member rates, at default settings and
momentum 0.9. A member whose ``moves`` is 0 keeps its weights and state, with no device sync.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

MOMENTUM = 0.9
VARIANCE_DECAY = 0.999
EPSILON = 1e-8


@dataclass(frozen=True)
class Step:
    """Each field is a column ``[P, 1]``. ``moves`` is a 0/1 mask, or None if all members move."""

    rate: Tensor
    weight_decay: Tensor
    moves: Tensor | None


def _sgd(weights: Tensor, gradient: Tensor, state: Mapping[str, Tensor], step: Step) -> None:
    weights.addcmul_(gradient.addcmul_(weights, step.weight_decay), step.rate, value=-1)


def _nesterov(weights: Tensor, gradient: Tensor, state: Mapping[str, Tensor], step: Step) -> None:
    momentum = state["momentum"]
    gradient.addcmul_(weights, step.weight_decay)
    if step.moves is None:
        torch.add(gradient, momentum, alpha=MOMENTUM, out=momentum)
    else:
        momentum.mul_(1 - (1 - MOMENTUM) * step.moves).addcmul_(gradient, step.moves)
    weights.addcmul_(gradient.add_(momentum, alpha=MOMENTUM), step.rate, value=-1)


def _adamw(weights: Tensor, gradient: Tensor, state: Mapping[str, Tensor], step: Step) -> None:
    momentum, variance = state["momentum"], state["variance"]
    moves = 1.0 if step.moves is None else step.moves
    count = state["updates"].add_(moves).clamp(min=1)
    momentum.lerp_(gradient, (1 - MOMENTUM) * moves)
    variance.lerp_(gradient.square_(), (1 - VARIANCE_DECAY) * moves)
    # Both bias corrections are folded into the step size and epsilon, to save passes over memory.
    correction = (1 - VARIANCE_DECAY**count).sqrt()
    step_size = step.rate * correction / (1 - MOMENTUM**count)
    denominator = torch.sqrt(variance, out=gradient).add_((EPSILON * correction).to(weights.dtype))
    weights.mul_(1 - step.rate * step.weight_decay)
    direction = torch.div(momentum, denominator, out=gradient)
    weights.addcmul_(direction, step_size.to(weights.dtype), value=-1)


@dataclass(frozen=True)
class Optimizer:
    update: Callable[[Tensor, Tensor, Mapping[str, Tensor], Step], None]
    """This updates the weights ``[P, D]`` in place, and overwrites the gradient."""
    slots: tuple[str, ...] = ()

    def initial_state(self, weights: Tensor) -> dict[str, Tensor]:
        return {
            slot: weights.new_zeros(len(weights), 1, dtype=torch.float64)
            if slot == "updates"
            else torch.zeros_like(weights)
            for slot in self.slots
        }


OPTIMIZERS = {
    "sgd": Optimizer(_sgd),
    "nesterov": Optimizer(_nesterov, ("momentum",)),
    "adamw": Optimizer(_adamw, ("momentum", "variance", "updates")),
}
