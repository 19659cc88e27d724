"""A layout says where each of a network's weights lies in the flat rows of a pack.

A pack keeps each part of the network (backbone or head) as one matrix ``[P, D]``, with a row per
member, so the number of calls that the optimiser makes doesn't grow with the number of layers.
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
        """If true, the network runs a whole pack by itself, without vmap."""
        tensors = (*network.named_parameters(), *network.named_buffers())
        self.names = {id(tensor): name for name, tensor in tensors}
        """This maps each tensor's id to its name. A tied tensor goes by its first name."""
        self._holders: list[tuple[dict[str, Any], str, str, Tensor]] = [
            (holder, key, self.names[id(tensor)], tensor)
            for module in network.modules()
            for holder in (module._parameters, module._buffers)
            for key, tensor in holder.items()
            if tensor is not None
        ]
        self.independent_examples = getattr(network.backbone, "independent_examples", False)
        """If true, an example's outputs are known not to depend on the rest of its batch."""
        self.has_modes = network.encoder is not None or getattr(network.backbone, "has_modes", True)
        """If false, predicting needs no evaluation mode, and switching would slow a short step."""
        self.recurrent = any(isinstance(module, nn.RNNBase) for module in network.modules())
        self.uses_finite_difference = False
        """If true, a finite difference replaces forward-mode differentiation."""
        self.has_forward_mode: bool | None = None
        """This is None until forward-mode differentiation has been tried on the network."""
        self.architecture: str | None = None
        """Networks with the same value share CUDA graphs. None means that no graphs are used."""
        self.rates: dict[str, float] = {}
        """These parts learn at a fraction of the rate that a method gives."""
        self.sizes: dict[str, int] = {}
        self.slots: dict[str, _Slot] = {}
        for name, weight in network.named_parameters():
            if not weight.requires_grad:
                continue
            part = name.partition(".")[0]
            # A batched matmul yields a linear layer's gradient transposed: store it that way.
            is_linear = id(weight) in linear
            strides = (1, len(weight)) if is_linear else torch.empty_like(weight).stride()
            start = self.sizes.get(part, 0)
            self.slots[name] = _Slot(part, start, tuple(weight.shape), strides)
            self.sizes[part] = start + weight.numel()

    @contextmanager
    def bound(self, tensors: Mapping[str, Tensor]) -> Iterator[None]:
        """Temporarily replace the network's tensors with ``tensors``. ``functional_call`` does this
        too, but looks each one up on every call, which costs a small model a tenth of a pass."""
        for holder, key, name, original in self._holders:
            holder[key] = tensors.get(name, original)
        try:
            yield
        finally:
            for holder, key, _, original in self._holders:
                holder[key] = original

    def views(self, rows: Mapping[str, Tensor], kind: str) -> dict[str, Tensor]:
        """Return each weight as a view ``[P, ...]`` of ``rows[f"{kind}/{part}"]``.

        With one member there is no leading dimension, so the network can use the views as they are.
        """
        views = {}
        for name, slot in self.slots.items():
            flat = rows[f"{kind}/{slot.part}"]
            shape, strides = (len(flat), *slot.shape), (flat.stride(0), *slot.strides)
            offset = flat.storage_offset() + slot.start
            views[name] = flat.as_strided(shape, strides, offset).squeeze(0)
        return views
