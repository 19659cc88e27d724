"""One network run with the stacked weights of many members."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.func import functional_call, vmap

from trainables.packs.layout import Layout
from trainables.tasks.batch import Batch

Tensors = dict[str, Tensor]


class StackedNetwork:
    """Forward and backward passes over ``state``, whose tensors all lead with the members ``P``.

    Its keys are ``weights/<part>`` and ``buffer/<name>``, their moving averages ``average/<part>``
    and ``average_buffer/<name>`` if kept, and whatever the optimiser needs.
    """

    def __init__(self, network: nn.Module, layout: Layout, state: Tensors, autocast: bool) -> None:
        self.network, self.layout, self.state = network, layout, state
        any_weights = state["weights/supervised"]
        self.dtype, self.device, self._size = (
            any_weights.dtype,
            any_weights.device,
            len(any_weights),
        )
        self._autocast = autocast
        self._buffers = self._named("buffer/")
        self._touched: set[str] = set()

    def __len__(self) -> int:
        return self._size

    def forward(self, batch: Batch, head: str = "supervised") -> Tensor:
        """A head's outputs ``[P, B, ...]`` in training mode."""
        return self._call(self._weights | self._buffers, batch, head, training=True)

    def predict(self, batch: Batch, averaged: bool = False) -> Tensor:
        """Logits ``[P, B, ...]`` in evaluation mode, without a graph."""
        tensors = self._average if averaged else self._weights | self._buffers
        with torch.no_grad():
            return self._call(tensors, batch, "supervised", training=False)

    def forward_along(self, direction: Tensors, batch: Batch) -> tuple[Tensor, Tensor]:
        """Logits as from `forward`, and their derivative as the weights move in ``direction``."""
        with forward_ad.dual_level(), warnings.catch_warnings():
            # PyTorch's first dual number loads code of its own that it has deprecated.
            warnings.simplefilter("ignore", DeprecationWarning)
            duals = {n: forward_ad.make_dual(w, direction[n]) for n, w in self._weights.items()}
            outputs = self._call(duals | self._buffers, batch, "supervised", training=True)
            logits, slopes = forward_ad.unpack_dual(outputs)
            assert slopes is not None
            return logits, slopes.detach()

    def backward(self, losses: Tensor) -> None:
        """Add the gradient of each member's loss ``[P]`` to those gathered since the last step."""
        found = torch.autograd.grad(losses.sum(), list(self._weights.values()), allow_unused=True)
        for (name, view), gradient in zip(self._gradient_views.items(), found, strict=True):
            if gradient is not None:
                part = self.layout.slots[name].part
                if part not in self._touched:
                    self._touched.add(part)
                    self._gradient[f"gradient/{part}"].zero_()
                view.add_(gradient)

    def gradients(self) -> Tensors:
        """The gathered gradient ``[P, D]`` of each part that a loss has reached."""
        return {p: self._gradient[f"gradient/{p}"] for p in self.layout.sizes if p in self._touched}

    def scale_gradient(self, factors: Tensor) -> None:
        for gradient in self.gradients().values():
            gradient.mul_(factors[:, None])

    def take_gradient(self) -> Tensors:
        """The gathered gradient by weight, for `forward_along`. Gathering then starts afresh."""
        taken = {
            key: gradient.clone() if part in self._touched else torch.zeros_like(gradient)
            for part, (key, gradient) in zip(self.layout.sizes, self._gradient.items(), strict=True)
        }
        self._touched.clear()
        return self.layout.views(taken, "gradient")

    @contextmanager
    def statistics_held(self) -> Iterator[None]:
        """Passes made inside leave batch-norm statistics as they were."""
        buffers = self._buffers
        self._buffers = {name: buffer.clone() for name, buffer in buffers.items()}
        try:
            yield
        finally:
            self._buffers = buffers

    def update_average(self, decay: Tensor) -> None:
        """Move the average of the weights and buffers toward their present values."""
        pairs = [(f"average/{part}", f"weights/{part}") for part in self.layout.sizes]
        pairs += [(f"average_buffer/{name}", f"buffer/{name}") for name in self._buffers]
        for average, present in ((self.state[a], self.state[b]) for a, b in pairs):
            if average.is_floating_point():
                average.lerp_(present, (1 - decay).view(-1, *[1] * (average.dim() - 1)))
            else:
                average.copy_(present)

    def finite(self) -> list[bool]:
        """Which members' weights hold no NaN or infinity."""
        sums = [self.state[f"weights/{part}"].sum(1) for part in self.layout.sizes]
        return torch.stack(sums).isfinite().all(0).tolist()

    def state_dict(self, member: int, averaged: bool = False) -> Tensors:
        """One member's model, as ``load_state_dict`` of the plain network takes it."""
        stacked = self._average if averaged else self._weights | self._buffers
        own = {name: tensor[member].detach() for name, tensor in stacked.items()}
        # A tied weight is trained under its first name, and saved under each.
        first = {id(t): name for name, t in self.network.named_parameters()}
        return {
            name: own.get(first.get(id(tensor), name), tensor.detach())
            for name, tensor in self.network.state_dict(keep_vars=True).items()
        }

    @cached_property
    def _weights(self) -> Tensors:
        views = self.layout.views(self.state, "weights")
        return {name: view.detach().requires_grad_() for name, view in views.items()}

    @cached_property
    def _average(self) -> Tensors:
        return self.layout.views(self.state, "average") | self._named("average_buffer/")

    @cached_property
    def _gradient(self) -> Tensors:
        parts = self.layout.sizes
        return {f"gradient/{p}": torch.empty_like(self.state[f"weights/{p}"]) for p in parts}

    @cached_property
    def _gradient_views(self) -> Tensors:
        return self.layout.views(self._gradient, "gradient")

    def _named(self, prefix: str) -> Tensors:
        return {k.removeprefix(prefix): v for k, v in self.state.items() if k.startswith(prefix)}

    def _call(self, tensors: Tensors, batch: Batch, head: str, training: bool) -> Tensor:
        if self.network.training != training:
            self.network.train(training)

        def one_member(own: Mapping[str, Tensor], inputs: Tensor) -> Any:
            return functional_call(self.network, dict(own), (inputs, head))

        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._autocast):
            if len(self) == 1:  # no vmap: it costs time, and not every module supports it
                inputs = batch.inputs[0] if batch.per_member else batch.inputs
                outputs = one_member({n: t.squeeze(0) for n, t in tensors.items()}, inputs)[None]
            else:
                outputs = self._vmap(one_member, tensors, batch)
        result: Tensor = outputs.to(self.dtype)
        return result

    def _vmap(self, call: Callable[..., Any], tensors: Tensors, batch: Batch) -> Any:
        inputs, per_member, linear = batch.inputs, batch.per_member, self.layout.linear
        if self.device.type == "cpu":
            # oneDNN would copy each strided matrix anyway, and once more going backward.
            tensors = {n: t.clone() if n in linear else t for n, t in tensors.items()}
        if not per_member and next(iter(tensors)) in linear:
            # A shared input would leave the first layer transposed, which slows all that follows.
            inputs, per_member = inputs.expand(len(self), *inputs.shape), True
        return vmap(call, (0, 0 if per_member else None), randomness="same")(tensors, inputs)
