"""Builds a model's backbone, and finds out what it returns."""

from dataclasses import dataclass

import torch
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor, nn

from trainables.data.files import file_at
from trainables.errors import InputError
from trainables.models import Model, Shape

_PROBE_FRAMES = 240


@dataclass(frozen=True)
class Backbone:
    module: nn.Module
    features: int
    stride: float | None
    """This is the number of input frames per output frame, or None if it returns no frames."""


def build_backbone(model: Model, input_shape: Shape, sequences: bool) -> Backbone:
    module = model.build(input_shape)
    if not isinstance(module, nn.Module):
        raise InputError(
            f"model.factory: should return an nn.Module; found {type(module).__name__}"
        )
    arguments = [torch.zeros(2, *input_shape)]
    if sequences:
        arguments = [torch.zeros(2, _PROBE_FRAMES, *input_shape), torch.full([2], _PROBE_FRAMES)]
    with torch.no_grad():
        outputs = module.eval()(*arguments)  # This also gives lazy layers their shapes.
    if model.init:
        _load(module, model.init)
    if isinstance(outputs, Tensor) and outputs.dim() == 2:
        return Backbone(module, outputs.shape[1], None)
    if sequences and isinstance(outputs, tuple) and len(outputs) == 2 and outputs[0].dim() == 3:
        return Backbone(module, outputs[0].shape[2], _PROBE_FRAMES / int(outputs[1][0]))
    found = list(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
    raise InputError(
        "model.factory: its module should return features [B, D], or ([B, T, D], lengths) for "
        f"audio; found {found}"
    )


def _load(module: nn.Module, path: str) -> None:
    """Load weights from the backbone's own ``state_dict``, or from an export without its heads."""
    try:
        weights = load(file_at(path).read())
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(
            f"model.init: {path} is not a readable safetensors file: {error}"
        ) from None
    wanted = module.state_dict()
    if not wanted.keys() <= weights.keys():
        # In a blend, names begin with their member's. The first network's backbone is taken.
        starts = (name[: name.index("backbone.")] for name in weights if "backbone." in name)
        prefix = f"{min(starts, default='')}backbone."
        weights = {name.removeprefix(prefix): tensor for name, tensor in weights.items()}
    for name, tensor in wanted.items():
        found = list(weights[name].shape) if name in weights else "no such tensor"
        if found != list(tensor.shape) and not name.endswith("num_batches_tracked"):
            raise InputError(
                f"model.init: the model's {name} is {list(tensor.shape)}, but {path} has {found}. "
                "`semisweep export --method NAME` gives a sweep's network alone."
            )
    module.load_state_dict({name: weights.get(name, tensor) for name, tensor in wanted.items()})
