"""Layers that the built-in models share."""

import torch
from torch import Tensor, nn


class Dropout(nn.Module):
    """Dropout whose mask depends on the input's shape alone.

    PyTorch's follows the input's memory layout, which differs between a pack and a lone model.
    """

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.training or not self.share:
            return inputs
        kept = torch.rand(inputs.shape, device=inputs.device) >= self.share
        return inputs * (kept.to(inputs.dtype) / (1 - self.share))
