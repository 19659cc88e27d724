"""Layers that the built-in models share."""

import torch
from torch import Tensor, nn

SOFTMAX_LANES = 16
"""A CPU vectorises a softmax along the last dimension only if that is at least this long."""


class Linear(nn.Linear):
    """Also takes a pack's weights ``[P, out, in]``, and then returns ``[P, B, out]``."""

    def forward(self, inputs: Tensor) -> Tensor:
        if self.weight.dim() == 2:
            return super().forward(inputs)
        inputs = inputs if inputs.dim() == 3 else inputs.expand(len(self.weight), -1, -1)
        return torch.bmm(inputs, self.weight.mT).add_(self.bias.unsqueeze(1))


class Dropout(nn.Module):
    """Dropout whose mask depends on the input's shape alone.

    PyTorch's follows the input's memory layout, which differs between a pack and a lone model.
    """

    def __init__(self, share: float, dims: int = 0) -> None:
        """With ``dims``, only that many last dimensions are drawn, and the others share them."""
        super().__init__()
        self.share, self.dims = share, dims

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.training or not self.share:
            return inputs
        shape = inputs.shape[-self.dims :]
        count = shape.numel()
        # Four draws of 16 bits from each number: the generator is most of dropout's cost.
        bits = torch.randint(-(2**63), 2**63 - 1, [-(-count // 4)], device=inputs.device)
        draws = bits.view(torch.int16)[:count].view(shape).float()
        kept = draws.ge_(round((self.share - 0.5) * 2**16)).div_(1 - self.share)
        return inputs * kept.to(inputs.dtype)


def log_softmax(scores: Tensor) -> Tensor:
    """A log-softmax along the last dimension, which is quick where that is short too."""
    if scores.is_cpu and scores.shape[-1] < SOFTMAX_LANES:
        return scores.mT.log_softmax(-2).mT
    return scores.log_softmax(-1)


def within(lengths: Tensor, frames: int) -> Tensor:
    """``[B, frames]``: true where a frame is part of its clip, and false on padding."""
    return torch.arange(frames, device=lengths.device) < lengths[:, None]


def frames_at(frames: Tensor, lengths: Tensor, places: Tensor) -> Tensor:
    """``[B, N, K, mels]`` for places ``[B, N, K]``. Outside a clip, its nearest frame."""
    inside = places.clamp(min=0).minimum(lengths.view(-1, 1, 1) - 1)
    clips = torch.arange(len(frames), device=frames.device).view(-1, 1, 1)
    flat = (clips * frames.shape[1] + inside).flatten()
    return frames.flatten(0, 1).index_select(0, flat).unflatten(0, places.shape)
