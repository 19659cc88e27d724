"""A pack's passes through its network, replayed as CUDA graphs.

Each is recorded on a stand-in for packs of that size, into which a pack copies its weights.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from trainables.cuda import GRAPHS, captured, cloned, copy_all
from trainables.packs.batch import Batch
from trainables.packs.stacked import StackedNetwork, Tensors

Call = Callable[[StackedNetwork, Batch, Tensors], Any]


@dataclass
class _Pass:
    stand_in: StackedNetwork
    given: list[Tensor]
    forward: torch.cuda.CUDAGraph = field(default_factory=torch.cuda.CUDAGraph)
    backward: torch.cuda.CUDAGraph = field(default_factory=torch.cuda.CUDAGraph)
    outputs: tuple[Tensor, ...] = ()
    fed: Tensor | None = None
    """The gradient of the first output, for a pass that has a backward graph."""
    gradients: Tensors = field(default_factory=dict)


_awaited: WeakKeyDictionary[StackedNetwork, tuple[_Pass, Tensor]] = WeakKeyDictionary()
"""The replayed pass that awaits its backward one, if any, with what it returned. All passes share
their working memory, so no other is replayed meanwhile."""


class GraphedNetwork(StackedNetwork):
    """Replays the passes that recur, if its layout names an ``architecture``."""

    def forward(self, batch: Batch, head: str = "supervised") -> Any:
        return self._pass(head, lambda n, b, _: StackedNetwork.forward(n, b, head), batch, {})

    def predict(self, batch: Batch, averaged: bool = False) -> Any:
        def call(network: StackedNetwork, batch: Batch, _: Tensors) -> Any:
            return StackedNetwork.predict(network, batch, averaged and network is self)

        return self._pass("predict", call, batch, {}, averaged)

    def forward_with_jvp(self, direction: Tensors, batch: Batch) -> tuple[Tensor, Tensor]:
        def call(network: StackedNetwork, batch: Batch, direction: Tensors) -> Any:
            return StackedNetwork.forward_with_jvp(network, direction, batch)

        return self._pass("along", call, batch, direction)

    def backward(self, losses: Tensor) -> None:
        if self not in _awaited:
            super().backward(losses)
            return
        recorded, output = _awaited[self]
        [fed] = self._gather(losses.sum(), None, output)
        if fed is not None and recorded.fed is not None:
            del _awaited[self]
            recorded.fed.copy_(fed)
            recorded.backward.replay()
            for part, gradient in recorded.gradients.items():
                self._add_gradient(part, [(self._gradient[f"gradient/{part}"], gradient)])

    def forget_gradient(self) -> None:
        super().forget_gradient()
        _awaited.pop(self, None)

    def _pass(
        self, name: str, call: Call, batch: Batch, direction: Tensors, averaged: bool = False
    ) -> Any:
        recorded = None
        if self.layout.architecture and not _awaited and not batch.inputs.requires_grad:
            form = name, batch.inputs.shape, batch.per_member, torch.is_grad_enabled()
            key = self.layout.architecture, len(self), *form
            recorded = GRAPHS.get_or_record(key, lambda: self._record(call, batch, direction))
        if not recorded:
            return call(self, batch, direction)
        stand_in, kind = recorded.stand_in, "average" if averaged else "weights"
        own = self._average_buffers if averaged else self._buffers
        weights = [self.state[f"{kind}/{part}"] for part in self.layout.sizes]
        theirs = [stand_in.state[f"weights/{part}"] for part in self.layout.sizes]
        copy_all(recorded.given, _given(batch, direction))
        copy_all([*theirs, *stand_in._buffers.values()], [*weights, *own.values()])
        recorded.forward.replay()
        if name != "predict":  # unseen by autograd, as when batch norm updates them itself
            copy_all([buffer.data for buffer in own.values()], list(stand_in._buffers.values()))
        first, *rest = cloned(recorded.outputs)
        if recorded.fed is not None:
            _awaited[self] = recorded, first.requires_grad_()
        return (first, *rest) if rest else first

    def _record(self, call: Call, batch: Batch, direction: Tensors) -> _Pass:
        earlier = [each for each in GRAPHS.kept.values() if isinstance(each, _Pass)]
        pool, stand_in = earlier[0].forward.pool() if earlier else None, self._stand_in(earlier)
        lengths = None if batch.lengths is None else batch.lengths.clone()
        batch = Batch(batch.inputs.clone(), None, lengths, batch.per_member)
        direction = {key: tensor.clone() for key, tensor in direction.items()}
        recorded = _Pass(stand_in, _given(batch, direction))

        def forward() -> tuple[Tensor, ...]:
            outputs = call(stand_in, batch, direction)
            return outputs if isinstance(outputs, tuple) else (outputs,)

        if (first := forward()[0]).requires_grad:
            recorded.fed = first.new_zeros(first.shape)
            stand_in._gather(first, recorded.fed)
            stand_in.forget_gradient()
        with captured(recorded.forward, pool):
            outputs = forward()
        if recorded.fed is not None:
            with captured(recorded.backward, recorded.forward.pool()):
                stand_in._gather(outputs[0], recorded.fed)
            recorded.gradients = stand_in.gradients()
            stand_in.forget_gradient()
        recorded.outputs = tuple(output.detach() for output in outputs)
        return recorded

    def _stand_in(self, earlier: list[_Pass]) -> StackedNetwork:
        for other in (each.stand_in for each in earlier):
            if (other.layout.architecture, len(other)) == (self.layout.architecture, len(self)):
                return other
        kinds = "weights/", "buffer/"
        state = {key: tensor.clone() for key, tensor in self.state.items() if key.startswith(kinds)}
        return StackedNetwork(self.network, self.layout, state, self._autocast)


def _given(batch: Batch, direction: Tensors) -> list[Tensor]:
    return [t for t in (batch.inputs, batch.lengths, *direction.values()) if t is not None]
