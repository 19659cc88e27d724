"""This module replays a pack's forward and backward passes as CUDA graphs.

Each is recorded on a stand-in network for packs of that size, into which a pack copies its weights.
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
    inputs: list[Tensor]
    forward: torch.cuda.CUDAGraph = field(default_factory=torch.cuda.CUDAGraph)
    backward: torch.cuda.CUDAGraph = field(default_factory=torch.cuda.CUDAGraph)
    outputs: tuple[Tensor, ...] = ()
    grad_output: Tensor | None = None
    """This holds the gradient of the first output, if the pass has a backward graph."""
    gradients: Tensors = field(default_factory=dict)


_pending: WeakKeyDictionary[StackedNetwork, tuple[_Pass, Tensor]] = WeakKeyDictionary()
"""This holds the replayed forward pass that awaits its backward pass, if any, and its output. All
passes share their working memory, so no other is replayed meanwhile."""


class GraphedNetwork(StackedNetwork):
    """This replays recurring passes as CUDA graphs, if its layout has an ``architecture``."""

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
        if self not in _pending:
            super().backward(losses)
            return
        recorded, output = _pending[self]
        [grad_output] = self._backpropagate(losses.sum(), None, output)
        if grad_output is not None and recorded.grad_output is not None:
            del _pending[self]
            recorded.grad_output.copy_(grad_output)
            recorded.backward.replay()
            for part, gradient in recorded.gradients.items():
                self._add_gradient(part, [(self._gradient[f"gradient/{part}"], gradient)])

    def zero_grad(self) -> None:
        super().zero_grad()
        _pending.pop(self, None)

    def _pass(
        self, name: str, call: Call, batch: Batch, direction: Tensors, averaged: bool = False
    ) -> Any:
        recorded = None
        if self.layout.architecture and not _pending and not batch.inputs.requires_grad:
            signature = name, batch.inputs.shape, batch.per_member, torch.is_grad_enabled()
            key = self.layout.architecture, len(self), *signature
            recorded = GRAPHS.get_or_record(key, lambda: self._record(call, batch, direction))
        if not recorded:
            return call(self, batch, direction)
        stand_in, kind = recorded.stand_in, "average" if averaged else "weights"
        buffers = self._average_buffers if averaged else self._buffers
        weights = [self.state[f"{kind}/{part}"] for part in self.layout.sizes]
        stand_in_weights = [stand_in.state[f"weights/{part}"] for part in self.layout.sizes]
        copy_all(recorded.inputs, _graph_inputs(batch, direction))
        copy_all([*stand_in_weights, *stand_in._buffers.values()], [*weights, *buffers.values()])
        recorded.forward.replay()
        if name != "predict":  # Using .data hides the update from autograd, as batch norm does.
            copy_all([b.data for b in buffers.values()], list(stand_in._buffers.values()))
        first, *rest = cloned(recorded.outputs)
        if recorded.grad_output is not None:
            _pending[self] = recorded, first.requires_grad_()
        return (first, *rest) if rest else first

    def _record(self, call: Call, batch: Batch, direction: Tensors) -> _Pass:
        earlier = [each for each in GRAPHS.kept.values() if isinstance(each, _Pass)]
        pool, stand_in = earlier[0].forward.pool() if earlier else None, self._stand_in(earlier)
        lengths = None if batch.lengths is None else batch.lengths.clone()
        batch = Batch(batch.inputs.clone(), None, lengths, batch.per_member)
        direction = {key: tensor.clone() for key, tensor in direction.items()}
        recorded = _Pass(stand_in, _graph_inputs(batch, direction))

        def forward() -> tuple[Tensor, ...]:
            outputs = call(stand_in, batch, direction)
            return outputs if isinstance(outputs, tuple) else (outputs,)

        if (first := forward()[0]).requires_grad:
            recorded.grad_output = first.new_zeros(first.shape)
            stand_in._backpropagate(first, recorded.grad_output)
            stand_in.zero_grad()
        with captured(recorded.forward, pool):
            outputs = forward()
        if recorded.grad_output is not None:
            with captured(recorded.backward, recorded.forward.pool()):
                stand_in._backpropagate(outputs[0], recorded.grad_output)
            recorded.gradients = stand_in.gradients()
            stand_in.zero_grad()
        recorded.outputs = tuple(output.detach() for output in outputs)
        return recorded

    def _stand_in(self, earlier: list[_Pass]) -> StackedNetwork:
        for other in (each.stand_in for each in earlier):
            if (other.layout.architecture, len(other)) == (self.layout.architecture, len(self)):
                return other
        kinds = "weights/", "buffer/"
        state = {key: tensor.clone() for key, tensor in self.state.items() if key.startswith(kinds)}
        return StackedNetwork(self.network, self.layout, state, self._autocast)


def _graph_inputs(batch: Batch, direction: Tensors) -> list[Tensor]:
    return [t for t in (batch.inputs, batch.lengths, *direction.values()) if t is not None]
