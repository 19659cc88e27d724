"""Where each of a network's weights lies in the flat rows of a pack.

A pack keeps each part of the network (backbone or head) as one matrix ``[P, D]``, a row a member,
so the optimiser's cost in calls doesn't grow with the number of layers.
"""

from collections.abc import Mapping
from dataclasses import dataclass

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
        self.tied = len(list(network.parameters())) < len(
            list(network.named_parameters(remove_duplicate=False))
        )
        self.joins_batches = getattr(network.backbone, "keeps_examples_apart", False)
        """Whether an example's outputs are known not to depend on the rest of its batch."""
        self.recurrent = any(isinstance(module, nn.RNNBase) for module in network.modules())
        self.estimates_slopes = False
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
