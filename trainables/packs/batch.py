from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def to_device(array: NDArray[Any], device: torch.device) -> Tensor:
    """Copy an array to the device without waiting for the work that is queued there."""
    return torch.from_numpy(array).to(device, non_blocking=True)


@dataclass(frozen=True)
class Batch:
    """A batch holds inputs ``[B, ...]`` and their targets, which a pack's members share.

    Audio clips are ``[B, T, mels]``, padded with zeros past their ``lengths [B]``. With
    ``per_member``, inputs have a leading member dimension ``P``. Targets may have one either way.
    """

    inputs: Tensor
    targets: Tensor | None = None
    lengths: Tensor | None = None
    per_member: bool = False
    neighbours: Tensor | None = None
    """On an encoder's features, this holds a near neighbour of each unlabelled example."""
    guesses: Tensor | None = None
    """This holds a forest's class probabilities for a whole unlabelled batch, if it is wanted."""

    def __len__(self) -> int:
        return self.inputs.shape[self.per_member]

    @property
    def labels(self) -> Tensor:
        assert self.targets is not None, "this batch is unlabelled"
        return self.targets

    def with_inputs(self, inputs: Tensor) -> Batch:
        return Batch(inputs, self.targets, self.lengths, self.per_member)

    def with_targets(self, targets: Tensor) -> Batch:
        return Batch(self.inputs, targets, self.lengths, self.per_member)

    def micro_batches(self, size: int | None) -> Iterator[Batch]:
        """Yield micro-batches of nearly equal size, each of at most ``size`` examples."""
        if size is None or len(self) <= size:
            yield self
            return
        count = -(-len(self) // size)

        def cut(tensor: Tensor | None, dim: int) -> Sequence[Any]:
            return [None] * count if tensor is None else tensor.tensor_split(count, dim)

        parts = cut(self.inputs, int(self.per_member)), cut(self.targets, -2), cut(self.lengths, 0)
        for inputs, targets, lengths, near in zip(*parts, cut(self.neighbours, 0), strict=True):
            yield Batch(inputs, targets, lengths, self.per_member, near)

    def join(self, other: Batch) -> Batch:
        """Concatenate this batch's examples and the other's, padding clips to the same length."""
        targets = None if self.targets is None else torch.cat([self.targets, other.labels], -2)
        if self.lengths is None or other.lengths is None:
            inputs = torch.cat([self.inputs, other.inputs], int(self.per_member))
            return Batch(inputs, targets, per_member=self.per_member)
        frames = max(self.inputs.shape[1], other.inputs.shape[1])
        padded = [
            functional.pad(b.inputs, (0, 0, 0, frames - b.inputs.shape[1])) for b in (self, other)
        ]
        return Batch(torch.cat(padded), targets, torch.cat([self.lengths, other.lengths]))

    def mixup(self, order: NDArray[Any], lam: Tensor) -> Batch:
        """Apply MixUp with each member's own ``lam [P]``, pairing example i with ``order[i]``.

        Targets are class probabilities ``[P, B, C]``. A mix of two clips is as long as the longer.
        """
        partner = to_device(order, self.inputs.device)
        own = self.inputs if self.per_member else self.inputs[None]
        inputs = torch.lerp(own.index_select(1, partner), own, lam.view(-1, *[1] * (own.dim() - 1)))
        targets = torch.lerp(self.labels.index_select(1, partner), self.labels, lam.view(-1, 1, 1))
        lengths = None if self.lengths is None else self.lengths.maximum(self.lengths[partner])
        return Batch(inputs, targets, lengths, per_member=True)
