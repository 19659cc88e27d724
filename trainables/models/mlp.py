"""Defines a multilayer perceptron."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod

from torch import nn

from trainables.models.layers import Dropout, Linear


class Mlp(nn.Sequential):
    def __init__(
        self, shape: Sequence[int], hidden: Sequence[int], dropout: float, batch_norm: bool
    ) -> None:
        super().__init__(nn.Flatten(-len(shape)))
        for before, after in pairwise([prod(shape), *hidden]):
            self.append(Linear(before, after, bias=not batch_norm))
            if batch_norm:
                self.append(nn.BatchNorm1d(after))
            self.extend(nn.Sequential(nn.ReLU(inplace=True), Dropout(dropout, dims=2)))
        self.independent_examples = not batch_norm
        self.has_modes = batch_norm or dropout > 0
        self.takes_stacked_weights = not batch_norm
        """A pack then skips vmap, whose overhead matters on steps as short as this model's."""
