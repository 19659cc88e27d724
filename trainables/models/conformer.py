"""Implements a Conformer encoder (Gulati et al., arXiv 2005.08100) whose outputs ignore padding.

Unlike the paper's, it has layer norm in its convolution module: batch norm would make a clip's
output depend on its neighbours' padding. It subsamples by one convolution, or by stacking frames.
Only stacked frames that attention will mix get positions, which are absolute. A model of a few
transcripts does better without, because it would use them to learn its clips by heart.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainables.models.layers import SOFTMAX_LANES, Dropout, length_mask

_SHORT_CLIP_FRAMES = 128
_CHANNELS, _MEL_STRIDE = 16, 4
_ROWS_MULTIPLE = 32
"""oneDNN builds a kernel for each new shape, so the row count is padded to a multiple of this."""


class _Frames:
    """Converts between padded clips ``[B, T, D]`` and rows ``[N, D]``, which most layers work on.

    On a CPU the rows omit the padding. On a GPU they keep it, because counting the real frames
    would force a synchronisation.
    """

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask
        if mask.is_cpu:
            indices = mask.flatten().nonzero().flatten()
            self._frame_of_row = functional.pad(indices, (0, -len(indices) % _ROWS_MULTIPLE))
            self._row_of_frame = mask.flatten().cumsum(0) - 1

    def rows(self, clips: Tensor) -> Tensor:
        rows = clips.flatten(0, 1)
        return rows.index_select(0, self._frame_of_row) if rows.is_cpu else rows

    def clips(self, rows: Tensor) -> Tensor:
        """Return the rows as padded clips. The padding holds finite but meaningless values."""
        rows = rows.index_select(0, self._row_of_frame) if rows.is_cpu else rows
        return rows.unflatten(0, self.mask.shape)


class Conformer(nn.Module):
    independent_examples = True

    def __init__(
        self,
        mels: int,
        width: int,
        blocks: int,
        heads: int,
        kernel: int,
        stride: int,
        dropout: float,
        subsampling: str = "stacking",
    ) -> None:
        super().__init__()
        self.stride, self._has_positions = stride, subsampling == "stacking" and heads > 0
        self.subsample = _Subsampling(stride) if subsampling == "convolution" else None
        stacked = _CHANNELS * -(-mels // _MEL_STRIDE) if self.subsample else mels * stride
        self.embed = nn.Linear(stacked, width)
        self.blocks = nn.ModuleList(_Block(width, heads, kernel, dropout) for _ in range(blocks))

    def forward(self, frames: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Map ``[B, T, mels]`` to ``[B, ceil(T / stride), width]``, and return the new lengths."""
        frames = frames * length_mask(lengths, frames.shape[1])[..., None]
        frames = functional.pad(frames, (0, 0, 0, -frames.shape[1] % self.stride))
        if self.subsample:
            hidden = self.embed(self.subsample(frames))
        else:
            hidden = self.embed(frames.reshape(len(frames), -1, frames.shape[2] * self.stride))
        lengths = (lengths + self.stride - 1) // self.stride
        if self._has_positions:
            hidden = hidden + _positions(hidden[0].shape, frames.device).to(hidden.dtype)
        layout = _Frames(length_mask(lengths, hidden.shape[1]))
        rows = layout.rows(hidden)
        for block in self.blocks:
            rows = block(rows, layout)
        return layout.clips(rows), lengths


class _Subsampling(nn.Conv2d):
    """Shares its filters between pitches, so that they carry over to other voices."""

    def __init__(self, stride: int) -> None:
        super().__init__(1, _CHANNELS, (stride + 4, 7), (stride, _MEL_STRIDE), (2, 3))

    def forward(self, frames: Tensor) -> Tensor:
        maps = super().forward(frames[..., None].permute(0, 3, 1, 2))  # This is channels-last.
        return maps.relu().permute(0, 2, 3, 1).flatten(2)


class _Block(nn.Module):
    def __init__(self, width: int, heads: int, kernel: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, Dropout(dropout)
        self.first, self.last = _feed_forward(width), _feed_forward(width)
        if heads:
            self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
            self.merge = nn.Linear(width, width)
        self.gate = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GLU())
        # This is 2D because the frames are then already channels-last, and need no copy.
        self.depthwise = nn.Conv2d(
            width, width, (1, kernel), padding=(0, kernel // 2), groups=width
        )
        self.pointwise = nn.Sequential(nn.LayerNorm(width), nn.SiLU(), nn.Linear(width, width))
        self.norm = nn.LayerNorm(width)

    def forward(self, rows: Tensor, frames: _Frames) -> Tensor:
        rows = rows.add(self.dropout(self.first(rows)), alpha=0.5)
        if self.heads:
            mixed = _attend(frames.clips(self.project(rows)), frames.mask, self.heads)
            rows = rows + self.dropout(self.merge(frames.rows(mixed)))
        mixed = self._convolve(frames.clips(self.gate(rows)) * frames.mask[..., None])
        rows = rows + self.dropout(self.pointwise(frames.rows(mixed)))
        return self.norm(rows.add(self.dropout(self.last(rows)), alpha=0.5))

    def _convolve(self, clips: Tensor) -> Tensor:
        """Convolve with time as the height, because oneDNN's fast gradient needs narrow kernels."""
        layer, maps = self.depthwise, clips[:, :, None].permute(0, 3, 1, 2)
        padding = layer.kernel_size[1] // 2, 0
        maps = functional.conv2d(maps, layer.weight.mT, layer.bias, 1, padding, 1, layer.groups)
        return maps.squeeze(3).mT


def _attend(projected: Tensor, mask: Tensor, heads: int) -> Tensor:
    query, key, value = projected.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4).unbind(0)
    if not mask.is_cpu or mask.shape[1] > _SHORT_CLIP_FRAMES:
        mixed = functional.scaled_dot_product_attention(query, key, value, mask[:, None, None])
        return mixed.transpose(1, 2).flatten(2)
    # On short clips a CPU's fused kernel takes several times as long as plain products.
    bias, scale = mask.to(query.dtype).log()[:, None, None], query.shape[3] ** -0.5
    if mask.shape[1] < SOFTMAX_LANES:
        attention = bias.mT.add(key @ query.mT, alpha=scale).softmax(2).mT
    else:
        attention = bias.add(query @ key.mT, alpha=scale).softmax(3)
    return (attention @ value).transpose(1, 2).flatten(2)


def _feed_forward(width: int) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.SiLU(), nn.Linear(4 * width, width)
    )


def _positions(shape: torch.Size, device: torch.device) -> Tensor:
    count, width = shape
    rates = torch.exp(torch.arange(0, width, 2, device=device) * (-math.log(10_000) / width))
    angles = torch.arange(count, device=device)[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], 1)[:, :width]
