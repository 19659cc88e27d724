"""A multilayer perceptron."""

from collections.abc import Sequence
from itertools import pairwise

from torch import nn

from trainables.models.layers import Dropout


def mlp(inputs: int, hidden: Sequence[int], dropout: float, batch_norm: bool) -> nn.Module:
    layers: list[nn.Module] = [nn.Flatten()]
    for before, after in pairwise([inputs, *hidden]):
        layers.append(nn.Linear(before, after, bias=not batch_norm))
        if batch_norm:
            layers.append(nn.BatchNorm1d(after))
        layers += [nn.ReLU(), Dropout(dropout)]
    return nn.Sequential(*layers)
