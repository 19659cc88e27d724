"""Passes through a network as CUDA graphs.

A small network's pass is hundreds of short kernels, and launching them from Python takes several
times as long as running them. A graph launches them all at once. It reads and writes fixed
addresses, so it is recorded on a stand-in, into which each pack copies its weights. Results and
random draws are those of the plain pass, so it doesn't matter when a pass begins to be replayed.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from trainables.collector import collector_stopped
from trainables.packs.stacked import StackedNetwork, Tensors
from trainables.tasks.batch import Batch

_PLAIN_PASSES = 4
"""Recording costs about this many plain passes, so it waits until as many have been made."""
Call = Callable[[StackedNetwork, Batch, Tensors], Any]


@dataclass
class _Recording:
    stand_in: StackedNetwork
    given: list[Tensor]
    forward: torch.cuda.CUDAGraph = field(default_factory=torch.cuda.CUDAGraph)
    backward: torch.cuda.CUDAGraph = field(default_factory=torch.cuda.CUDAGraph)
    outputs: tuple[Tensor, ...] = ()
    fed: Tensor | None = None
    """The gradient of the first output, for a pass that has a backward graph."""
    gradients: Tensors = field(default_factory=dict)


class Recordings:
    """Of one architecture. They share their working memory, so only one may be under way."""

    def __init__(self) -> None:
        self.passes: dict[Hashable, _Recording] = {}
        self.asked: Counter[Hashable] = Counter()
        self.stand_ins: dict[int, StackedNetwork] = {}
        self.pool = torch.cuda.graph_pool_handle()
        self.awaited: WeakKeyDictionary[StackedNetwork, tuple[_Recording, Tensor]] = (
            WeakKeyDictionary()
        )
        """The forward pass that awaits its backward one, if any, with what it returned."""


@lru_cache(maxsize=4)
def recordings_of(architecture: Hashable) -> Recordings:
    """Kept from job to job, for a job may be shorter than its recording."""
    torch.cuda.empty_cache()
    return Recordings()


class ReplayedNetwork(StackedNetwork):
    """Replays the passes that recur, if its layout names an ``architecture``."""

    @cached_property
    def recordings(self) -> Recordings | None:
        return recordings_of(self.layout.architecture) if self.layout.architecture else None

    def forward(self, batch: Batch, head: str = "supervised") -> Any:
        return self._pass(head, lambda n, b, _: StackedNetwork.forward(n, b, head), batch, {})

    def predict(self, batch: Batch, averaged: bool = False) -> Any:
        def call(network: StackedNetwork, batch: Batch, _: Tensors) -> Any:
            return StackedNetwork.predict(network, batch, averaged and network is self)

        return self._pass("predict", call, batch, {}, averaged)

    def forward_along(self, direction: Tensors, batch: Batch) -> tuple[Tensor, Tensor]:
        def call(network: StackedNetwork, batch: Batch, direction: Tensors) -> Any:
            return StackedNetwork.forward_along(network, direction, batch)

        return self._pass("along", call, batch, direction)

    def backward(self, losses: Tensor) -> None:
        if not self.recordings or self not in self.recordings.awaited:
            super().backward(losses)
            return
        recording, output = self.recordings.awaited[self]
        [fed] = self._gather(losses.sum(), None, output)
        if fed is not None and recording.fed is not None:
            del self.recordings.awaited[self]
            recording.fed.copy_(fed)
            recording.backward.replay()
            for part, gradient in recording.gradients.items():
                self._add_gradient(part, gradient)

    def forget_gradient(self) -> None:
        super().forget_gradient()
        if self.recordings:
            self.recordings.awaited.pop(self, None)

    def _pass(
        self, name: str, call: Call, batch: Batch, direction: Tensors, averaged: bool = False
    ) -> Any:
        recordings = self.recordings
        if not recordings or recordings.awaited or batch.inputs.requires_grad:
            return call(self, batch, direction)
        key = name, len(self), batch.inputs.shape, batch.per_member, torch.is_grad_enabled()
        recordings.asked[key] += 1
        if recordings.asked[key] == _PLAIN_PASSES and _has_room(self.device):
            recordings.passes[key] = self._record(recordings, call, batch, direction)
        if not (recording := recordings.passes.get(key)):
            return call(self, batch, direction)
        stand_in, kind = recording.stand_in, "average" if averaged else "weights"
        own = self._named("average_buffer/") if averaged else self._buffers
        weights = [self.state[f"{kind}/{part}"] for part in self.layout.sizes]
        _copy(recording.given, _given(batch, direction))
        theirs = [stand_in.state[f"weights/{part}"] for part in self.layout.sizes]
        _copy([*theirs, *stand_in._buffers.values()], [*weights, *own.values()])
        recording.forward.replay()
        if name != "predict":  # unseen by autograd, as when batch norm updates them itself
            _copy([buffer.data for buffer in own.values()], list(stand_in._buffers.values()))
        first, *rest = (output.clone() for output in recording.outputs)
        if recording.fed is not None:
            recordings.awaited[self] = recording, first.requires_grad_()
        return (first, *rest) if rest else first

    def _record(
        self, recordings: Recordings, call: Call, batch: Batch, direction: Tensors
    ) -> _Recording:
        if len(self) not in recordings.stand_ins:
            keys = [f"weights/{p}" for p in self.layout.sizes] + [
                f"buffer/{n}" for n in self._buffers
            ]
            state = {key: self.state[key].clone() for key in keys}
            stand_in = StackedNetwork(self.network, self.layout, state, self._autocast)
            recordings.stand_ins[len(self)] = stand_in
        stand_in, lengths = recordings.stand_ins[len(self)], batch.lengths
        lengths = None if lengths is None else lengths.clone()
        batch = Batch(batch.inputs.clone(), None, lengths, batch.per_member)
        direction = {key: tensor.clone() for key, tensor in direction.items()}
        recording = _Recording(stand_in, _given(batch, direction))

        def forward() -> tuple[Tensor, ...]:
            outputs = call(stand_in, batch, direction)
            return outputs if isinstance(outputs, tuple) else (outputs,)

        with _aside(self.device):
            # Libraries set themselves up on first use, which a graph must not hold.
            if (first := forward()[0]).requires_grad:
                recording.fed = torch.zeros_like(first)
                stand_in._gather(first, recording.fed)
                stand_in.forget_gradient()
            with _captured(recording.forward, recordings.pool):
                outputs = forward()
            if recording.fed is not None:
                with _captured(recording.backward, recordings.pool):
                    stand_in._gather(outputs[0], recording.fed)
                recording.gradients = stand_in.gradients()
                stand_in.forget_gradient()
        recording.outputs = tuple(output.detach() for output in outputs)
        return recording


def _given(batch: Batch, direction: Tensors) -> list[Tensor]:
    return [t for t in (batch.inputs, batch.lengths, *direction.values()) if t is not None]


def _copy(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """With one kernel for each type."""
    pairs = defaultdict(list)
    for target, source in zip(targets, sources, strict=True):
        pairs[target.dtype].append((target, source))
    for group in pairs.values():
        torch._foreach_copy_([target for target, _ in group], [source for _, source in group])


def _has_room(device: torch.device) -> bool:
    """Graphs need memory of their own. A network that fills the GPU keeps it busy without them."""
    (free, total), held = torch.cuda.mem_get_info(device), torch.cuda.memory_reserved(device)
    return held < min(free, total * torch.cuda.get_per_process_memory_fraction() - held)


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextmanager
def _aside(device: torch.device) -> Iterator[None]:
    """On a stream that can be recorded, leaving the generator as it was."""
    torch.cuda.synchronize(device)
    with torch.random.fork_rng([device]), torch.cuda.stream(_stream(device)):
        yield
    torch.cuda.synchronize(device)


@contextmanager
def _captured(graph: torch.cuda.CUDAGraph, pool: Any) -> Iterator[None]:
    """Unlike ``torch.cuda.graph``, this keeps the allocator's cache, which is slow to refill."""
    with collector_stopped():  # destroying an old graph would spoil the capture
        graph.capture_begin(pool)
        try:
            yield
        finally:
            graph.capture_end()
