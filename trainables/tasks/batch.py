"""A batch of examples."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor


def to_device(array: NDArray[Any], device: torch.device) -> Tensor:
    """Copy without waiting for the device's queue."""
    return torch.from_numpy(array).to(device, non_blocking=True)


@dataclass(frozen=True)
class Batch:
    """Inputs ``[B, ...]`` and their targets, which all members of a pack share.

    With ``per_member``, both have a leading dimension ``P`` of the pack's members.
    """

    inputs: Tensor
    targets: Tensor | None = None
    per_member: bool = False

    def __len__(self) -> int:
        return self.inputs.shape[self.per_member]

    @property
    def labels(self) -> Tensor:
        assert self.targets is not None, "this batch is unlabelled"
        return self.targets

    def with_targets(self, targets: Tensor) -> Batch:
        return replace(self, targets=targets)

    def pieces(self, size: int | None) -> Iterator[Batch]:
        """Even micro-batches of at most ``size`` examples."""
        if size is None or len(self) <= size:
            yield self
            return
        count, dim = -(-len(self) // size), int(self.per_member)
        targets = [None] * count if self.targets is None else self.targets.tensor_split(count, dim)
        for inputs, piece in zip(self.inputs.tensor_split(count, dim), targets, strict=True):
            yield Batch(inputs, piece, self.per_member)

    def join(self, other: Batch) -> Batch:
        """This batch's examples, then the other's. Targets, if any, are ``[P, B, C]``."""
        targets = None if self.targets is None else torch.cat([self.targets, other.labels], 1)
        return Batch(torch.cat([self.inputs, other.inputs]), targets)

    def mixup(self, order: NDArray[Any], share: Tensor) -> Batch:
        """Each member's own blend, ``share [P]`` of an example and the rest from ``order``.

        Targets are class probabilities ``[P, B, C]``.
        """
        partner = to_device(order, self.inputs.device)
        weight = share.view(-1, *[1] * self.inputs.dim())
        inputs = torch.lerp(self.inputs.index_select(0, partner), self.inputs, weight)
        targets = torch.lerp(
            self.labels.index_select(1, partner), self.labels, share.view(-1, 1, 1)
        )
        return Batch(inputs, targets, per_member=True)
