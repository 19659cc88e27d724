"""A Conformer encoder (Gulati et al., arXiv 2005.08100) whose outputs ignore padding.

Unlike the paper's, it subsamples by stacking frames, has absolute positions, and has layer norm in
its convolution module: batch norm would make a clip's output depend on its neighbours' padding.
"""

import math
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from trainables.models.layers import Dropout, within

_SHORT = 128


class Conformer(nn.Module):
    def __init__(
        self,
        mels: int,
        width: int,
        blocks: int,
        heads: int,
        kernel: int,
        stride: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.stride = stride
        self.embed = nn.Linear(mels * stride, width)
        self.blocks = nn.ModuleList(_Block(width, heads, kernel, dropout) for _ in range(blocks))

    def forward(self, frames: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """From ``[B, T, mels]`` to ``[B, ceil(T / stride), width]``, with the new lengths."""
        frames = frames * within(lengths, frames.shape[1])[..., None]
        frames = functional.pad(frames, (0, 0, 0, -frames.shape[1] % self.stride))
        hidden = self.embed(frames.reshape(len(frames), -1, frames.shape[2] * self.stride))
        lengths = (lengths + self.stride - 1) // self.stride
        hidden = hidden + _positions(hidden.shape[1], hidden.shape[2], frames.device).to(
            hidden.dtype
        )
        real = within(lengths, hidden.shape[1])
        for block in self.blocks:
            hidden = block(hidden, real)
        return hidden, lengths


class _Block(nn.Module):
    def __init__(self, width: int, heads: int, kernel: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, Dropout(dropout)
        self.first, self.last = _feed_forward(width), _feed_forward(width)
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.gate = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GLU())
        # Two-dimensional, for then the frames are channels-last as they lie and need no copy.
        self.depthwise = nn.Conv2d(
            width, width, (1, kernel), padding=(0, kernel // 2), groups=width
        )
        self.pointwise = nn.Sequential(nn.LayerNorm(width), nn.SiLU(), nn.Linear(width, width))
        self.norm = nn.LayerNorm(width)

    def forward(self, hidden: Tensor, real: Tensor) -> Tensor:
        hidden = hidden.add(self.dropout(self.first(hidden)), alpha=0.5)
        hidden = hidden + self.dropout(self._attend(hidden, real))
        gated = (self.gate(hidden) * real[..., None])[:, None].permute(0, 3, 1, 2)
        hidden = hidden + self.dropout(self.pointwise(self.depthwise(gated).squeeze(2).mT))
        result: Tensor = self.norm(hidden.add(self.dropout(self.last(hidden)), alpha=0.5))
        return result

    def _attend(self, hidden: Tensor, real: Tensor) -> Tensor:
        parts = self.project(hidden).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        query, key, value = parts.unbind(0)
        # On short clips a CPU's fused kernel takes several times as long as plain products.
        is_short = hidden.device.type == "cpu" and hidden.shape[1] <= _SHORT
        with sdpa_kernel(SDPBackend.MATH) if is_short else nullcontext():
            mixed = functional.scaled_dot_product_attention(query, key, value, real[:, None, None])
        result: Tensor = self.merge(mixed.transpose(1, 2).flatten(2))
        return result


def _feed_forward(width: int) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.SiLU(), nn.Linear(4 * width, width)
    )


def _positions(count: int, width: int, device: torch.device) -> Tensor:
    rates = torch.exp(torch.arange(0, width, 2, device=device) * (-math.log(10_000) / width))
    angles = torch.arange(count, device=device)[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], 1)[:, :width]
