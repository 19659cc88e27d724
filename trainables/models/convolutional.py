"""Defines the image backbones. Their weights are channels-last, which is faster on CPU and GPU."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from trainables.models.layers import Dropout

_SLOPE = 0.1
_MAX_MAP_SIZE = 4


def small_cnn(
    shape: Sequence[int], channels: Sequence[int], hidden: int, dropout: float
) -> nn.Module:
    """Build a CNN that pools right after each convolution, so norm and ReLU do 1/4 of the work."""
    layers: list[nn.Module] = []
    height, width = shape[1:]
    for before, after in pairwise([shape[0], *channels]):
        layers.append(nn.Conv2d(before, after, 3, padding=1, bias=False))
        if min(height, width) >= 2:
            layers.append(Halve())
            height, width = height // 2, width // 2
        layers += [nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
    if max(height, width) > _MAX_MAP_SIZE:
        height, width = min(height, _MAX_MAP_SIZE), min(width, _MAX_MAP_SIZE)
        layers.append(nn.AdaptiveAvgPool2d((height, width)))
    features = channels[-1] * height * width
    layers += [nn.Flatten(), Dropout(dropout), nn.Linear(features, hidden), nn.ReLU()]
    return _channels_last(*layers)


def cnn13(inputs: int, width: int, dropout: float) -> nn.Module:
    """Build the 13-layer CNN of Laine and Aila (arXiv 1610.02242), with batch norm."""

    def unit(before: int, after: int, kernel: int = 3, padding: int = 1) -> nn.Module:
        convolution = nn.Conv2d(before, after, kernel, padding=padding, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(after), nn.LeakyReLU(_SLOPE, inplace=True))

    layers: list[nn.Module] = []
    for before, after in ((inputs, width), (width, 2 * width)):
        layers += [unit(before, after), unit(after, after), unit(after, after)]
        layers += [Halve(), Dropout(dropout)]
    layers += [unit(2 * width, 4 * width, padding=0), unit(4 * width, 2 * width, 1, 0)]
    return _channels_last(*layers, unit(2 * width, width, 1, 0), _GlobalAvgPool())


def wide_resnet(inputs: int, depth: int, widen: int, dropout: float) -> nn.Module:
    """Build the Wide ResNet of Zagoruyko and Komodakis (arXiv 1605.07146), with leaky ReLUs."""
    layers: list[nn.Module] = [nn.Conv2d(inputs, 16, 3, padding=1, bias=False)]
    before = 16
    for stage, after in enumerate((16 * widen, 32 * widen, 64 * widen)):
        for block in range((depth - 4) // 6):
            layers.append(_Residual(before, after, 2 if stage and not block else 1, dropout))
            before = after
    layers += [nn.BatchNorm2d(before), nn.LeakyReLU(_SLOPE, inplace=True), _GlobalAvgPool()]
    return _channels_last(*layers)


class _Residual(nn.Module):
    def __init__(self, before: int, after: int, stride: int, dropout: float) -> None:
        super().__init__()
        self.activate = nn.Sequential(nn.BatchNorm2d(before), nn.LeakyReLU(_SLOPE, inplace=True))
        self.branch = nn.Sequential(
            nn.Conv2d(before, after, 3, stride, 1, bias=False),
            nn.BatchNorm2d(after),
            nn.LeakyReLU(_SLOPE, inplace=True),
            Dropout(dropout),
            nn.Conv2d(after, after, 3, 1, 1, bias=False),
        )
        same = before == after and stride == 1
        self.shortcut = None if same else nn.Conv2d(before, after, 1, stride, bias=False)

    def forward(self, inputs: Tensor) -> Tensor:
        active = self.activate(inputs)
        skipped = inputs if self.shortcut is None else self.shortcut(active)
        return torch.add(skipped, self.branch(active))


class Halve(nn.Module):
    """Applies 2x2 max pooling. PyTorch's version also finds the indices of the maxima, which only a
    gradient needs, and which takes a CPU three times as long as finding the maxima."""

    def forward(self, maps: Tensor) -> Tensor:
        if torch.is_grad_enabled() or not maps.is_cpu:
            return nn.functional.max_pool2d(maps, 2)
        rows = torch.maximum(maps[:, :, :-1:2], maps[:, :, 1::2])
        return torch.maximum(rows[..., :-1:2], rows[..., 1::2])


class _GlobalAvgPool(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return maps.mean((2, 3))


def _channels_last(*layers: nn.Module) -> nn.Module:
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)
