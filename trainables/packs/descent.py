"""This module runs gradient descent on a weighted sum of losses, for a whole pack at once.

A method states its objective as in its paper. This module decides which members step together and
which losses share a forward pass.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

    from trainables.packs.batch import Batch
    from trainables.packs.pack import Pack


@dataclass(frozen=True)
class Term:
    """A term is one loss of an objective. Its values are recorded as the curve ``name``."""

    name: str
    batch: Callable[[Pack], Batch]
    loss: Callable[[Pack, Batch], Tensor]
    criterion: Callable[[Any, Tensor], Tensor] | None = None
    """This is set if the loss is the mean of ``criterion(supervised outputs, targets)``."""
    weight: Callable[[Any], float] | None = None

    def times(self, weight: Callable[[Any], float]) -> Term:
        """Return this term weighted by a function of each member's parameters."""
        own = self.weight or (lambda _: 1.0)
        return replace(self, weight=lambda params: own(params) * weight(params))


def descend(
    pack: Pack, phase: str, epoch: int, steps: Sequence[int], *terms: Term
) -> Iterator[Pack]:
    """Iterate as `Pack.phase` does, with the gradient of the terms' sum ready for `Pack.step`.

    A term is not evaluated for members whose weight for it is 0, so a head that only it reaches
    stays still. Such members take their steps apart from the others.
    """
    active = [tuple(t for t in terms if t.weight is None or t.weight(p)) for p in pack.params]
    for group in dict.fromkeys(active):
        group_steps = [count * (each == group) for count, each in zip(steps, active, strict=True)]
        fusable = len(group) == 2 and not group[0].weight and all(t.criterion for t in group)
        fuses = fusable and pack.layout.independent_examples and not pack.shared.micro_batch
        for live in pack.phase(phase, epoch, group_steps):
            if fuses:
                _in_one_pass(live, *group)
            for term in () if fuses else group:
                loss = live.accumulate(term.loss, term.batch(live), _weights(live, term))
                live.record(term.name, loss)
            yield live


def _weights(pack: Pack, term: Term) -> Tensor | None:
    return pack.tensor([term.weight(params) for params in pack.params]) if term.weight else None


def _in_one_pass(pack: Pack, first: Term, second: Term) -> None:
    batches, losses = (first.batch(pack), second.batch(pack)), []
    both_outputs = pack.forward_both(*batches)
    for term, batch, outputs in zip((first, second), batches, both_outputs, strict=True):
        assert term.criterion is not None
        losses.append(term.criterion(outputs, batch.labels).mean(1))
        pack.record(term.name, losses[-1])
    weights = _weights(pack, second)
    total = losses[0] + losses[1] if weights is None else losses[0].addcmul(weights, losses[1])
    pack.backward(total)
