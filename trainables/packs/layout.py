"""Where each of a network's weights lies in the flat rows of a pack.

A pack keeps each part of the network (backbone or head) as one matrix ``[P, D]``, a row a member,
so the optimiser's cost in calls doesn't grow with the number of layers.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class _Slot:
    part: str
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Layout:
    def __init__(self, network: nn.Module) -> None:
        linear = {id(m.weight) for m in network.modules() if isinstance(m, nn.Linear)}
        self.linear = {name for name, weight in network.named_parameters() if id(weight) in linear}
        self.stacks = getattr(network.backbone, "takes_stacked_weights", False)
        """Whether the network runs a whole pack by itself, without vmap."""
        tensors = (*network.named_parameters(), *network.named_buffers())
        self.names = {id(tensor): name for name, tensor in tensors}
        """Maps each tensor's id to its name, which is the first one for a tied tensor."""
        self._holders: list[tuple[dict[str, Any], str, str, Tensor]] = [
            (holder, key, self.names[id(tensor)], tensor)
            for module in network.modules()
            for holder in (module._parameters, module._buffers)
            for key, tensor in holder.items()
            if tensor is not None
        ]
        self.independent_examples = getattr(network.backbone, "independent_examples", False)
        """Whether an example's outputs are known not to depend on the rest of its batch."""
        self.recurrent = any(isinstance(module, nn.RNNBase) for module in network.modules())
        self.uses_finite_difference = False
        """Whether a finite difference may stand in for forward mode."""
        self.has_forward_mode: bool | None = None
        """Unknown until it has been tried."""
        self.architecture: str | None = None
        """Equal for networks that can share CUDA graphs, and None for one that gets none."""
        self.sizes: dict[str, int] = {}
        self.slots: dict[str, _Slot] = {}
        for name, weight in network.named_parameters():
            if not weight.requires_grad:
                continue
            part = name.partition(".")[0]
            # A batched matmul yields a linear layer's gradient transposed: store it that way.
            strides = (
                (1, len(weight)) if id(weight) in linear else torch.empty_like(weight).stride()
            )
            start = self.sizes.get(part, 0)
            self.slots[name] = _Slot(part, start, tuple(weight.shape), strides)
            self.sizes[part] = start + weight.numel()

    @contextmanager
    def bound(self, tensors: Mapping[str, Tensor]) -> Iterator[None]:
        """The network with ``tensors`` for its own. ``functional_call`` does the same, but finds
        each one's place anew, which costs a small model's pass a tenth of its time."""
        for holder, key, name, own in self._holders:
            holder[key] = tensors.get(name, own)
        try:
            yield
        finally:
            for holder, key, _, own in self._holders:
                holder[key] = own

    def views(self, rows: Mapping[str, Tensor], kind: str) -> dict[str, Tensor]:
        """Each weight as a view ``[P, ...]`` of ``rows[f"{kind}/{part}"]``.

        A lone member's have no leading dimension, so that the network takes them as they are.
        """
        views = {}
        for name, slot in self.slots.items():
            flat = rows[f"{kind}/{slot.part}"]
            views[name] = flat.as_strided(
                (len(flat), *slot.shape),
                (flat.stride(0), *slot.strides),
                flat.storage_offset() + slot.start,
            ).squeeze(0)
        return views
