"""This module runs one network with the stacked weights of many members."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import vmap
from torch.linalg import vector_norm
from torch.nn.attention import SDPBackend, sdpa_kernel

from trainables.packs.batch import Batch
from trainables.packs.derivatives import differentiable_kernels, forward_mode, reverse_twice
from trainables.packs.layout import Layout

Tensors = dict[str, Tensor]
_FINITE_STEP = 1e-5
"""This is the finite-difference step, as a fraction of the weights' norm. Larger steps cross ReLU
kinks and smaller ones drown in rounding; benchmarks/methods/agreement.py measures both."""


def norms(parts: Tensors) -> Tensor:
    """Return each member's Euclidean norm over all of ``parts``, which are ``[P, D]``."""
    return vector_norm(torch.stack([vector_norm(part, dim=1) for part in parts.values()]), dim=0)


class StackedNetwork:
    """This runs forward and backward passes over ``state``, whose tensors are all ``[P, ...]``.

    The keys of ``state`` are ``weights/<part>`` and ``buffer/<name>``, their moving averages
    ``average/<part>`` and ``average_buffer/<name>`` if kept, and whatever the optimiser needs.
    """

    def __init__(self, network: nn.Module, layout: Layout, state: Tensors, autocast: bool) -> None:
        self.network, self.layout, self.state = network, layout, state
        any_weights = state["weights/supervised"]
        self.dtype, self.device = any_weights.dtype, any_weights.device
        self._size = len(any_weights)
        self._autocast = autocast
        self._buffers = self._state_under("buffer/")
        self._touched: set[str] = set()

    def __len__(self) -> int:
        return self._size

    def forward(self, batch: Batch, head: str = "supervised") -> Any:
        """Return a head's outputs ``[P, B, ...]`` in training mode. Frames come with lengths."""
        return self._call(self._weights | self._buffers, batch, head, training=True)

    def predict(self, batch: Batch, averaged: bool = False) -> Any:
        """Return the supervised head's outputs in evaluation mode, without tracking gradients."""
        tensors = self._average if averaged else self._weights | self._buffers
        with torch.no_grad():
            return self._call(tensors, batch, "supervised", training=False)

    def forward_with_jvp(self, direction: Tensors, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the logits of `forward`, and their derivative along ``direction`` in the weights.

        The derivative may be scaled by a positive factor that differs between members.
        """
        if self.layout.uses_finite_difference:
            return self._finite_difference(direction, batch)
        direction = self.layout.views(direction, "gradient")
        with differentiable_kernels(self.layout.recurrent):
            if self.layout.has_forward_mode is None:
                self.layout.has_forward_mode = self._try_forward_mode(direction, batch)
            with_jvp = forward_mode if self.layout.has_forward_mode else reverse_twice
            return with_jvp(lambda weights: self._logits(weights, batch), self._weights, direction)

    def _finite_difference(self, direction: Tensors, batch: Batch) -> tuple[Tensor, Tensor]:
        """Approximate the JVP with one extra pass, where forward mode costs two. Both passes draw
        the same dropout masks."""
        weights = {key: self.state[key.replace("gradient/", "weights/")] for key in direction}
        step = (_FINITE_STEP * norms(weights) / (norms(direction) + 1e-30))[:, None]
        moved = {key: torch.addcmul(weights[key], direction[key], step) for key in direction}
        with torch.no_grad(), self.frozen_batch_norm(), torch.random.fork_rng([]):
            perturbed = self._logits(self.layout.views(moved, "gradient"), batch)
        logits = self.forward(batch)
        return logits, perturbed - logits.detach()

    def _try_forward_mode(self, direction: Tensors, batch: Batch) -> bool:
        devices = [self.device] * (self.device.type == "cuda")
        with self.frozen_batch_norm(), torch.random.fork_rng(devices):
            sample = next(batch.micro_batches(4))
            try:
                forward_mode(
                    lambda weights: self._logits(weights, sample), self._weights, direction
                )
            except (NotImplementedError, RuntimeError):
                return False
        return True

    def _logits(self, weights: Tensors, batch: Batch) -> Any:
        return self._call(weights | self._buffers, batch, "supervised", training=True)

    def backward(self, losses: Tensor) -> None:
        """Add the gradient of each member's loss ``[P]`` to those accumulated in this step."""
        self._backpropagate(losses.sum(), None)

    def _backpropagate(
        self, output: Tensor, grad_output: Tensor | None, *others: Tensor
    ) -> Sequence[Any]:
        """Accumulate the weights' gradients, and return those of ``others``."""
        leaves = [*self._weights.values(), *others]
        gradients = torch.autograd.grad(output, leaves, grad_output, allow_unused=True)
        parts = defaultdict(list)
        for (name, view), gradient in zip(self._gradient_views.items(), gradients, strict=False):
            parts[self.layout.slots[name].part].append((view, gradient))
        for part, pairs in parts.items():
            if any(gradient is not None for _, gradient in pairs):
                self._add_gradient(part, pairs)
        return gradients[len(self._weights) :]

    def _add_gradient(self, part: str, pairs: Sequence[tuple[Tensor, Tensor | None]]) -> None:
        """Add to views of a part's gradient. The first call of a step overwrites them instead."""
        is_first = part not in self._touched
        self._touched.add(part)
        for view, gradient in pairs:
            if is_first:
                view.zero_() if gradient is None else view.copy_(gradient)
            elif gradient is not None:
                view.add_(gradient)

    def zero_grad(self) -> None:
        self._touched.clear()

    def gradients(self) -> Tensors:
        """Return the accumulated gradient ``[P, D]`` of each part that a loss has reached."""
        return {p: self._gradient[f"gradient/{p}"] for p in self.layout.sizes if p in self._touched}

    def scale_gradient(self, factors: Tensor) -> None:
        for gradient in self.gradients().values():
            gradient.mul_(factors[:, None])

    def take_gradient(self) -> Tensors:
        """Return the accumulated gradient, for `forward_with_jvp`, and reset it."""
        taken = {
            key: gradient.clone() if part in self._touched else torch.zeros_like(gradient)
            for part, (key, gradient) in zip(self.layout.sizes, self._gradient.items(), strict=True)
        }
        self.zero_grad()
        return taken

    @contextmanager
    def frozen_batch_norm(self) -> Iterator[None]:
        """Keep the batch-norm running statistics unchanged by passes made inside this context."""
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
        rate = 1 - decay
        for average, present in ((self.state[a], self.state[b]) for a, b in pairs):
            if average.is_floating_point():
                average.lerp_(present, rate.view(-1, *[1] * (average.dim() - 1)))
            else:
                average.copy_(present)

    def finite(self) -> list[bool]:
        """Return, for each member, whether its weights are free of NaN and infinity."""
        sums = [self.state[f"weights/{part}"].sum(1) for part in self.layout.sizes]
        return torch.stack(sums).isfinite().all(0).tolist()

    def state_dict(self, member: int, averaged: bool = False) -> Tensors:
        """Return one member's model, in the form that the network's ``load_state_dict`` takes."""
        stacked = self._average if averaged else self._weights | self._buffers
        own = {n: (t[member] if len(self) > 1 else t).detach() for n, t in stacked.items()}
        # A tied weight is trained under its first name, and saved under each.
        return {
            name: own.get(self.layout.names.get(id(tensor), name), tensor.detach())
            for name, tensor in self.network.state_dict(keep_vars=True).items()
        }

    @cached_property
    def _weights(self) -> Tensors:
        views = self.layout.views(self.state, "weights")
        return {name: view.detach().requires_grad_() for name, view in views.items()}

    @cached_property
    def _average(self) -> Tensors:
        return self.layout.views(self.state, "average") | self._average_buffers

    @cached_property
    def _average_buffers(self) -> Tensors:
        return self._state_under("average_buffer/")

    @cached_property
    def _gradient(self) -> Tensors:
        parts = self.layout.sizes
        return {f"gradient/{p}": torch.empty_like(self.state[f"weights/{p}"]) for p in parts}

    @cached_property
    def _gradient_views(self) -> Tensors:
        return self.layout.views(self._gradient, "gradient")

    def _state_under(self, prefix: str) -> Tensors:
        """Return the state under ``prefix``, with no leading dimension if there is one member."""
        return {
            key.removeprefix(prefix): tensor.squeeze(0)
            for key, tensor in self.state.items()
            if key.startswith(prefix)
        }

    def _call(self, tensors: Tensors, batch: Batch, head: str, training: bool) -> Any:
        if self.layout.has_modes and self.network.training != training:
            self.network.train(training)

        def one_member(own: Tensors, inputs: Tensor) -> tuple[Tensor, ...]:
            with self.layout.bound(own):
                outputs = self.network(inputs, batch.lengths, head)
            return outputs if isinstance(outputs, tuple) else (outputs,)

        with torch.autocast(self.device.type, torch.bfloat16) if self._autocast else nullcontext():
            if len(self) == 1:  # Skip vmap, which costs time and which some modules don't support.
                inputs = batch.inputs[0] if batch.per_member else batch.inputs
                values, *lengths = (output[None] for output in one_member(tensors, inputs))
            else:
                values, *lengths = self._call_batched(one_member, tensors, batch)
        return (values.to(self.dtype), lengths[0][0]) if lengths else values.to(self.dtype)

    def _call_batched(self, call: Callable[..., Any], tensors: Tensors, batch: Batch) -> Any:
        inputs, per_member, linear = batch.inputs, batch.per_member, self.layout.linear
        if self.device.type == "cpu":
            # oneDNN would copy each strided matrix anyway, and again in the backward pass.
            tensors = {n: t.clone() if n in linear else t for n, t in tensors.items()}
        if self.layout.stacks:
            return call(tensors, inputs)
        if not per_member and next(iter(tensors)) in linear:
            # A shared input would leave the first layer transposed, which slows all that follows.
            inputs, per_member = inputs.expand(len(self), *inputs.shape), True
        # Under vmap, fused attention loops over the members on a CPU and refuses a mask on a GPU.
        with nullcontext() if batch.lengths is None else sdpa_kernel(SDPBackend.MATH):
            return vmap(call, (0, 0 if per_member else None), randomness="same")(tensors, inputs)
