"""The peers' Conformer: the built-in one's weights and outputs, computed on padded clips."""

from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel


class Conformer(nn.Module):
    def __init__(self, mels, width=64, blocks=2, heads=4, kernel=15, stride=3, dropout=0.1):
        super().__init__()
        self.stride, self.embed = stride, nn.Linear(mels * stride, width)
        self.blocks = nn.ModuleList(Block(width, heads, kernel, dropout) for _ in range(blocks))
        angles = torch.arange(2000)[:, None] * 10_000 ** -(torch.arange(0, width, 2) / width)
        self.register_buffer("positions", torch.cat([angles.sin(), angles.cos()], 1), False)

    def forward(self, frames, lengths):
        frames = F.pad(
            frames * real(frames, lengths)[..., None], (0, 0, 0, -frames.shape[1] % self.stride)
        )
        hidden = self.embed(frames.unflatten(1, (-1, self.stride)).flatten(2))
        hidden = hidden + self.positions[: hidden.shape[1]]
        lengths = (lengths + self.stride - 1) // self.stride
        mask = real(hidden, lengths)
        for block in self.blocks:
            hidden = block(hidden, mask)
        return hidden, lengths


def real(frames, lengths):
    return torch.arange(frames.shape[1], device=frames.device) < lengths[:, None]


class Block(nn.Module):
    def __init__(self, width, heads, kernel, dropout):
        super().__init__()

        def normed(*layers):
            return nn.Sequential(nn.LayerNorm(width), *layers)

        self.heads, self.dropout, self.norm = heads, nn.Dropout(dropout), nn.LayerNorm(width)
        self.first, self.last = (
            normed(nn.Linear(width, 4 * width), nn.SiLU(), nn.Linear(4 * width, width))
            for _ in range(2)
        )
        self.project, self.merge = normed(nn.Linear(width, 3 * width)), nn.Linear(width, width)
        self.gate = normed(nn.Linear(width, 2 * width), nn.GLU())
        # Channels-last in two dimensions is quicker than Conv1d.
        self.depthwise = nn.Conv2d(width, width, (1, kernel), 1, (0, kernel // 2), groups=width)
        self.pointwise = normed(nn.SiLU(), nn.Linear(width, width))

    def forward(self, x, mask):
        x = x.add(self.dropout(self.first(x)), alpha=0.5)
        parts = self.project(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        with sdpa_kernel(SDPBackend.MATH) if x.is_cpu else nullcontext():  # quicker on short clips
            mixed = F.scaled_dot_product_attention(*parts.unbind(0), mask[:, None, None])
        x = x + self.dropout(self.merge(mixed.transpose(1, 2).flatten(2)))
        maps = (self.gate(x) * mask[..., None]).unsqueeze(1).permute(0, 3, 1, 2)
        x = x + self.dropout(self.pointwise(self.depthwise(maps).squeeze(2).mT))
        return self.norm(x.add(self.dropout(self.last(x)), alpha=0.5))
