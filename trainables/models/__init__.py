"""Defines the ``model`` section of a spec. Each backbone is imported only when it is built."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from itertools import pairwise
from math import prod
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, PlainValidator, model_validator

from trainables.errors import InputError, choices, shown
from trainables.plugins import resolve
from trainables.settings import Count, Fraction, Positive, PositiveCount, Settings

if TYPE_CHECKING:
    from torch import nn

Shape = tuple[int, ...]
FEATURES = 128
"""A frozen encoder's features are reduced to at most this many."""
Width = Annotated[PositiveCount, Field(le=16_384)]
Depth = Annotated[PositiveCount, Field(le=256)]
Widths = Annotated[tuple[Width, ...], Field(min_length=1, max_length=64)]


class Model(Settings):
    """Holds the settings of a backbone, which maps a batch of inputs to features."""

    kinds: ClassVar[tuple[str, ...]] = ("image",)
    """The model accepts these kinds of data."""
    smallest_image: ClassVar[int] = 1
    gpu_pack: ClassVar[int] = 1
    allows_finite_difference: ClassVar[bool] = False
    """This is true if Meta-Semi's finite difference passed benchmarks/methods/agreement.py."""

    init: str | None = None

    @abstractmethod
    def build(self, input_shape: Shape) -> nn.Module: ...

    def pack_limit(self, input_shape: Shape, on_gpu: bool) -> int:
        """Return the largest useful pack. Convolutions and attention already fill a CPU core."""
        return self.gpu_pack if on_gpu else 1


def _dense_pack_limit(weights: int, on_gpu: bool) -> int:
    """Limit a pack by its weights. On a CPU, it saves Python overhead only if it fits in cache."""
    max_members, budget = (256, 50_000_000) if on_gpu else (16, 600_000)
    return max(1, min(max_members, budget // max(weights, 1)))


def _blocks(value: Any) -> Any:
    if value is False or (type(value) is int and value >= 0):
        return int(value)
    if str(value).lower() != "all":
        raise ValueError("should be a number of blocks, or all")
    return "all"


class Mlp(Model):
    kinds = ("table", "image")
    allows_finite_difference = True

    name: Literal["mlp"] = "mlp"
    hidden: Widths = (128, 128)
    dropout: Fraction = 0.0
    batch_norm: bool = False

    def build(self, input_shape: Shape) -> nn.Module:
        from trainables.models import mlp

        return mlp.Mlp(input_shape, self.hidden, self.dropout, self.batch_norm)

    def pack_limit(self, input_shape: Shape, on_gpu: bool) -> int:
        sizes = pairwise([prod(input_shape), *self.hidden])
        return _dense_pack_limit(sum(a * b for a, b in sizes), on_gpu)


class OnEncoder(Model):
    """This is a small network on the outputs of a pretrained encoder."""

    encoder: Annotated[str, Field(min_length=1)]
    finetune: Annotated[Any, PlainValidator(_blocks)] = 0
    finetune_rate: Positive = 0.01
    """The encoder's learning rates are this fraction of the network's."""
    max_unlabeled: PositiveCount = 10_000


class MlpOnEncoder(OnEncoder, Mlp):
    hidden: Widths = (128,)

    def pack_limit(self, input_shape: Shape, on_gpu: bool) -> int:
        return 1 if self.finetune else super().pack_limit((input_shape[0] + FEATURES,), on_gpu)


class Cnn(Model):
    gpu_pack = 16
    allows_finite_difference = True

    name: Literal["cnn"] = "cnn"
    channels: Widths = (16, 32, 64)
    hidden: Width = 128
    dropout: Fraction = 0.0

    def build(self, input_shape: Shape) -> nn.Module:
        from trainables.models.convolutional import small_cnn

        return small_cnn(input_shape, self.channels, self.hidden, self.dropout)


class Cnn13(Model):
    smallest_image = 12

    name: Literal["cnn-13"] = "cnn-13"
    width: Width = 128
    dropout: Fraction = 0.5

    def build(self, input_shape: Shape) -> nn.Module:
        from trainables.models.convolutional import cnn13

        return cnn13(input_shape[0], self.width, self.dropout)


class WideResnet(Model):
    name: Literal["wrn-28-2"] = "wrn-28-2"
    depth: Literal[10, 16, 22, 28, 34, 40] = 28
    widen: Annotated[PositiveCount, Field(le=16)] = 2
    dropout: Fraction = 0.0

    def build(self, input_shape: Shape) -> nn.Module:
        from trainables.models.convolutional import wide_resnet

        return wide_resnet(input_shape[0], self.depth, self.widen, self.dropout)


class Conformer(Model):
    kinds = ("audio",)
    allows_finite_difference = True

    name: Literal["conformer"] = "conformer"
    width: Width = 64
    blocks: Depth = 2
    heads: Annotated[Count, Field(le=256)] = 4
    """With none, the blocks have no attention."""
    kernel: Depth = 15
    stride: Annotated[PositiveCount, Field(le=16)] = 3
    dropout: Fraction = 0.1
    subsampling: Literal["stacking", "convolution"] = "stacking"

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.width % (self.heads or 1) or not self.kernel % 2:
            raise ValueError(
                f"width ({self.width}) should be a multiple of heads ({self.heads}), and kernel "
                f"({self.kernel}) should be odd."
            )
        return self

    def build(self, input_shape: Shape) -> nn.Module:
        from trainables.models import conformer

        own = Conformer.model_fields.keys() - {"name", "init"}
        return conformer.Conformer(input_shape[0], **self.model_dump(include=own))

    def pack_limit(self, input_shape: Shape, on_gpu: bool) -> int:
        return 32 if on_gpu and self.width * self.blocks <= 512 else 1


class ConformerOnEncoder(OnEncoder, Conformer):
    """An encoder's frames have already attended to the clip, and come at half the rate of mels."""

    layer: Depth | None = None
    """The frames come from this block of the encoder, or from its last."""
    width: Width = 128
    blocks: Depth = 1
    heads: Annotated[Count, Field(le=256)] = 0
    kernel: Depth = 9
    stride: Annotated[PositiveCount, Field(le=16)] = 1
    dropout: Fraction = 0.0
    subsampling: Literal["stacking"] = "stacking"

    def pack_limit(self, input_shape: Shape, on_gpu: bool) -> int:
        return 1 if self.finetune else super().pack_limit(input_shape, on_gpu)


class Factory(Model):
    """Calls a user's ``build(input_shape, **settings)``, passing the extra keys as settings."""

    model_config = ConfigDict(extra="allow")
    kinds = ("table", "image", "audio")

    factory: str

    def build(self, input_shape: Shape) -> nn.Module:
        return resolve(self.factory, "model.factory")(input_shape, **(self.model_extra or {}))

    def pack_limit(self, input_shape: Shape, on_gpu: bool) -> int:
        """Pack only small dense networks, because no others are known to gain from it."""
        from torch import nn

        module = self.build(input_shape)
        dense = (nn.Linear, nn.BatchNorm1d, nn.LayerNorm)
        weighted = [layer for layer in module.modules() if list(layer.parameters(recurse=False))]
        if not all(type(layer) in dense for layer in weighted):
            return 1
        return _dense_pack_limit(sum(weight.numel() for weight in module.parameters()), on_gpu)


MODELS: dict[str, type[Model]] = {
    "mlp": Mlp,
    "cnn": Cnn,
    "cnn-13": Cnn13,
    "wrn-28-2": WideResnet,
    "conformer": Conformer,
}
DEFAULT_MODELS = {"table": "mlp", "image": "cnn", "audio": "conformer"}
"""These train from scratch."""
DEFAULT_ENCODERS = {
    "image": "facebook/dinov2-small",
    "audio": "openai/whisper-base",
    **dict.fromkeys(("text", "table"), "intfloat/e5-small-v2"),
}
ON_ENCODERS: dict[str, type[OnEncoder]] = {"mlp": MlpOnEncoder, "conformer": ConformerOnEncoder}
ENCODER_KEYS = ConformerOnEncoder.model_fields.keys() - Conformer.model_fields.keys()


def with_default_name(given: Mapping[str, Any], kind: str) -> dict[str, Any]:
    return {**given} if "factory" in given else {"name": DEFAULT_MODELS[kind], **given}


def parse_model(given: Mapping[str, Any]) -> Model:
    if "factory" in given:
        return Factory.parse(given, "model")
    name = str(given.get("name", "mlp")).lower()
    if "encoder" in given:
        if name not in ON_ENCODERS:
            raise InputError(
                f"model.encoder: needs an mlp or a conformer. Remove model.name, {shown(name)}."
            )
        return ON_ENCODERS[name].parse({**given, "name": name}, "model")
    if name not in MODELS:
        raise InputError(f"model.name: unknown model {shown(name)}. {choices(name, MODELS)}")
    return MODELS[name].parse({**given, "name": name}, "model")
