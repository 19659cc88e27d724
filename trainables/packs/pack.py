"""A pack is a set of trials that differ only in a few numbers and are trained together."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from trainables.packs.batch import Batch, to_device
from trainables.packs.graphed import GraphedNetwork
from trainables.packs.layout import Layout
from trainables.packs.optimizer import OPTIMIZERS, Step
from trainables.packs.stacked import Tensors, norms

_STEPS_BETWEEN_CHECKS = 64
"""Checking for NaN waits on the device, so a phase does it only this often."""


@dataclass(frozen=True)
class _Common:
    """A pack shares this state with the packs that `Pack.select` makes from it."""

    network: nn.Module
    layout: Layout
    seed: int
    recorded: dict[str, list[tuple[Sequence[int], Tensor]]] = field(
        default_factory=lambda: defaultdict(list)
    )


class Pack(GraphedNetwork):
    """A method trains a pack. Losses and learning rates are tensors ``[P]``, one value a member."""

    rng: np.random.Generator
    """This is the current step's random generator. It also seeds PyTorch's global one."""

    def __init__(
        self, common: _Common, state: Tensors, trials: Sequence[int], params: Sequence[Any]
    ) -> None:
        self.trials, self.params = trials, params
        self.shared = params[0]
        """Read the parameters in which members can't differ from here."""
        super().__init__(common.network, common.layout, state, self.shared.precision == "bfloat16")
        self._common = common
        self._scalars: Tensors = {}

    @classmethod
    def start(
        cls, network: nn.Module, seed: int, members: dict[int, Any], keeps_average: bool
    ) -> Self:
        """Build a pack whose members all start from ``network``'s weights, device and dtype."""
        layout, size, params = Layout(network), len(members), list(members.values())
        like = next(network.parameters())
        state = {f"weights/{p}": like.new_empty(size, n) for p, n in layout.sizes.items()}
        for name, view in layout.views(state, "weights").items():
            view.copy_(network.get_parameter(name).detach())
        for name, buffer in network.named_buffers():
            state[f"buffer/{name}"] = torch.stack([buffer] * size)
        if keeps_average:
            for key, tensor in list(state.items()):
                kind, _, name = key.partition("/")
                state[f"average{'_buffer' * (kind == 'buffer')}/{name}"] = tensor.clone()
        for part in layout.sizes:
            slots = OPTIMIZERS[params[0].optimizer].initial_state(state[f"weights/{part}"])
            state |= {f"{slot}/{part}": tensor for slot, tensor in slots.items()}
        state["steps"] = like.new_zeros(size, dtype=torch.int64)
        return cls(_Common(network, layout, seed), state, list(members), params)

    def select(self, members: Sequence[int] | slice) -> Pack:
        """Return a pack of some members: a view of this pack for a slice, and otherwise a copy."""
        positions = range(len(self))[members] if isinstance(members, slice) else members
        index = members if isinstance(members, slice) else self._index(members)
        state = {key: tensor[index] for key, tensor in self.state.items()}
        trials, params = [self.trials[i] for i in positions], [self.params[i] for i in positions]
        return Pack(self._common, state, trials, params)

    def phase(self, name: str, epoch: int, steps: Sequence[int]) -> Iterator[Pack]:
        """Yield the members that take each step of a phase. ``steps`` has each member's count.

        Members are sorted longest first, so those still training are a view of the leading rows.
        Random draws depend only on (seed, epoch, phase, step), whichever members are in the pack.
        """
        if not any(steps):
            return
        active = [i for i, finite in enumerate(self.finite()) if finite and steps[i]]
        active.sort(key=lambda i: -steps[i])
        in_place = active == list(range(len(self)))
        ordered = live = self if in_place or not active else self.select(active)
        for step in range(steps[active[0]] if active else 0):
            if steps[active[len(live) - 1]] <= step:
                live = ordered.select(slice(sum(steps[i] > step for i in active)))
            live._seed(epoch, zlib.crc32(name.encode()), step)
            yield live
            if (step + 1) % _STEPS_BETWEEN_CHECKS == 0 and not any(live.finite()):
                break
        if ordered is not self:
            for key, tensor in self.state.items():
                tensor.index_copy_(0, self._index(active), ordered.state[key])

    def tensor(self, values: ArrayLike) -> Tensor:
        return to_device(np.asarray(values, np.float64), self.device).to(self.dtype)

    def scalar(self, name: str) -> Tensor:
        """Return each member's value of a hyperparameter, as a tensor ``[P]``."""
        if name not in self._scalars:
            self._scalars[name] = self.tensor([getattr(params, name) for params in self.params])
        return self._scalars[name]

    def sample(self, draw: Callable[[np.random.Generator, Any], ArrayLike]) -> Tensor:
        """Stack ``draw(rng, params)`` over the members, who each get the same random stream.

        A member's draw therefore doesn't depend on which other trials are in its pack.
        """
        rng, draws = np.random.default_rng(self.rng.integers(2**63)), []
        start = rng.bit_generator.state
        for params in self.params:
            rng.bit_generator.state = start
            draws.append(draw(rng, params))
        return self.tensor(np.array(draws))

    def buffer(self, head: str, name: str) -> Tensor:
        """Return a head's buffer for all members, ``[P, ...]``. It may be updated in place."""
        return self.state[f"buffer/{head}.{name}"]

    def forward_both(self, first: Batch, second: Batch) -> Iterable[Any]:
        """Return the supervised head's outputs for each batch, from one pass over both."""
        outputs = self.forward(replace(first, targets=None).join(second))
        sizes = [len(first), len(second)]
        if isinstance(outputs, Tensor):
            return outputs.split(sizes, 1)
        return zip(outputs[0].split(sizes, 1), outputs[1].split(sizes), strict=True)

    def accumulate(
        self, loss: Callable[[Pack, Batch], Tensor], batch: Batch, weight: Tensor | None = None
    ) -> Tensor:
        """Accumulate the gradient of ``weight`` times a batch-mean loss, and return that loss."""
        total: Any = 0
        for piece in batch.micro_batches(self.shared.micro_batch):
            part = loss(self, piece)
            if piece is not batch:
                part = part * (len(piece) / len(batch))
            self.backward(part if weight is None else part * weight)
            total = total + part.detach()
        return total

    def step(self, rate: Tensor, only: Tensor | None = None) -> None:
        """Take an optimiser step. A part of the network that no loss reached does not move at all.

        If the mask ``only [P]`` is given, only the members that it selects move.
        """
        gradients = self.gradients()
        taken = self.state["steps"].add_(1)
        if any(params.clip_norm for params in self.params):
            norm = norms(gradients)
            limit = self.scalar("clip_norm")
            self.scale_gradient(torch.where(limit > 0, limit / (norm + 1e-6), 1).clamp(max=1))
        if any(params.warmup_steps for params in self.params):
            rate = rate * (taken / self.scalar("warmup_steps")).clamp(max=1)
        moves = None if only is None else only.to(self.dtype)[:, None]
        rate = rate[:, None] if moves is None else rate[:, None] * moves
        step = Step(rate, self.scalar("weight_decay")[:, None], moves)
        optimizer = OPTIMIZERS[self.shared.optimizer]
        for part, gradient in gradients.items():
            slots = {slot: self.state[f"{slot}/{part}"] for slot in optimizer.slots}
            rates = self.layout.rates
            own = replace(step, rate=rate * rates[part]) if part in rates else step
            optimizer.update(self.state[f"weights/{part}"], gradient, slots, own)
        self.zero_grad()

    def record(self, name: str, values: Tensor) -> None:
        """Record each member's value of a curve. An epoch's point is the mean of its records."""
        self._common.recorded[name].append((self.trials, values.detach()))

    def take_records(self) -> dict[int, dict[str, float]]:
        """Return each trial's mean of each curve since the last call, and clear the records."""
        means: dict[int, dict[str, float]] = defaultdict(dict)
        for name, records in self._common.recorded.items():
            trials, index = np.unique(np.concatenate([t for t, _ in records]), return_inverse=True)
            values = torch.cat([tensor for _, tensor in records]).double().cpu().numpy()
            averages = np.bincount(index, values) / np.bincount(index)
            for trial, mean in zip(trials, averages, strict=True):
                means[int(trial)][name] = float(mean)
        self._common.recorded.clear()
        return means

    def _index(self, members: Sequence[int]) -> Tensor:
        return to_device(np.asarray(members, np.int64), self.device)

    def _seed(self, *key: int) -> None:
        self.rng = np.random.default_rng([self._common.seed, *key])
        seed = int(self.rng.integers(2**63))
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
