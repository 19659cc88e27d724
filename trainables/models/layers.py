"""Defines the layers that the built-in models share."""

import torch
from torch import Tensor, nn

SOFTMAX_LANES = 16
"""A CPU vectorises a softmax along the last dimension only if that is at least this long."""


class Linear(nn.Linear):
    """This linear layer also takes a pack's weights ``[P, out, in]``, giving ``[P, B, out]``."""

    def forward(self, inputs: Tensor) -> Tensor:
        if self.weight.dim() == 2:
            return super().forward(inputs)
        inputs = inputs if inputs.dim() == 3 else inputs.expand(len(self.weight), -1, -1)
        return torch.bmm(inputs, self.weight.mT).add_(self.bias.unsqueeze(1))


class Dropout(nn.Module):
    """Applies dropout with a mask that depends only on the input's shape.

    PyTorch's mask follows the memory layout, which differs between a pack and a single model.
    """

    def __init__(self, probability: float, dims: int = 0) -> None:
        """If ``dims`` is given, draw the mask over that many last dimensions and broadcast it."""
        super().__init__()
        self.probability, self.dims = probability, dims

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.training or not self.probability:
            return inputs
        shape = inputs.shape[-self.dims :]
        count = shape.numel()
        # Split each random number into four 16-bit draws, because the generator is the main cost.
        bits = torch.randint(-(2**63), 2**63 - 1, [-(-count // 4)], device=inputs.device)
        draws = bits.view(torch.int16)[:count].view(shape).float()
        kept = draws.ge_(round((self.probability - 0.5) * 2**16)).div_(1 - self.probability)
        return inputs * kept.to(inputs.dtype)


def log_softmax(scores: Tensor) -> Tensor:
    """Compute a log-softmax along the last dimension, quickly even if that dimension is short."""
    if scores.is_cpu and scores.shape[-1] < SOFTMAX_LANES:
        return scores.mT.log_softmax(-2).mT
    return scores.log_softmax(-1)


def length_mask(lengths: Tensor, frames: int) -> Tensor:
    """Return a mask ``[B, frames]`` that is true on a clip's frames and false on its padding."""
    return torch.arange(frames, device=lengths.device) < lengths[:, None]


def frames_at(frames: Tensor, lengths: Tensor, places: Tensor) -> Tensor:
    """Gather ``[B, N, K, mels]`` at the frame indices ``[B, N, K]``, clamped to each clip."""
    inside = places.clamp(min=0).minimum(lengths.view(-1, 1, 1) - 1)
    clips = torch.arange(len(frames), device=frames.device).view(-1, 1, 1)
    flat = (clips * frames.shape[1] + inside).flatten()
    return frames.flatten(0, 1).index_select(0, flat).unflatten(0, places.shape)
