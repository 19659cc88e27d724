"""The ``model`` section of a spec. Each backbone is imported only when it is built."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from itertools import pairwise
from math import prod
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from trainables.errors import InputError, choices, shown
from trainables.settings import Fraction, PositiveCount, Settings

if TYPE_CHECKING:
    from torch import nn

Shape = tuple[int, ...]
Widths = Annotated[tuple[Annotated[PositiveCount, Field(le=16_384)], ...], Field(min_length=1)]


class Model(Settings):
    """Settings of a backbone, which maps a batch of inputs to features ``[B, D]``."""

    @abstractmethod
    def build(self, input_shape: Shape) -> nn.Module: ...

    @abstractmethod
    def pack_limit(self, input_shape: Shape, on_gpu: bool) -> int:
        """The largest pack that still trains faster than smaller ones."""


class Mlp(Model):
    name: Literal["mlp"] = "mlp"
    hidden: Annotated[Widths, Field(max_length=64)] = (128, 128)
    dropout: Fraction = 0.0
    batch_norm: bool = False

    def build(self, input_shape: Shape) -> nn.Module:
        from trainables.models.mlp import mlp

        return mlp(prod(input_shape), self.hidden, self.dropout, self.batch_norm)

    def pack_limit(self, input_shape: Shape, on_gpu: bool) -> int:
        weights = sum(a * b for a, b in pairwise([prod(input_shape), *self.hidden]))
        # On a CPU a pack saves Python's overhead, and pays only while it stays in the cache.
        most, budget = (256, 50_000_000) if on_gpu else (16, 600_000)
        return max(1, min(most, budget // weights))


MODELS: dict[str, type[Model]] = {"mlp": Mlp}


def parse_model(given: Mapping[str, Any]) -> Model:
    name = str(given.get("name", "mlp")).lower()
    if name not in MODELS:
        raise InputError(f"model.name: unknown model {shown(name)}. {choices(name, MODELS)}")
    return MODELS[name].parse({**given, "name": name}, "model")
