"""Loads the members of an export, each of which maps a batch of inputs to its outputs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from trainables.errors import InputError
from trainables.models import parse_model
from trainables.models.backbones import build_backbone
from trainables.models.network import Network
from trainables.packs.batch import Batch
from trainables.scoring.blend import Member
from trainables.serving.card import ModelCard
from trainables.simple import SIMPLE_MODELS
from trainables.simple.inference import log_probabilities
from trainables.tasks.objectives import objective_for


class NetworkMember:
    def __init__(
        self, card: ModelCard, member: Member, weights: Mapping[str, Tensor], device: torch.device
    ) -> None:
        precision = (member.params or {}).get("precision", card.precision)
        self._dtype = torch.float64 if precision == "float64" else torch.float32
        self._autocasts = precision == "bfloat16"
        has_frames = card.transcribe or (card.kind == "audio" and not card.has_encoder)
        model = parse_model(member.model or card.model)
        backbone = build_backbone(model, card.input_shape, has_frames)
        head = objective_for(card.classes, card.transcribe).head(backbone.features)
        self.network = Network(backbone.module, head, None).to(device, self._dtype).eval()
        used = {k: v for k, v in weights.items() if not k.startswith("unsupervised.")}
        self.network.load_state_dict(used)

    def __call__(self, batch: Batch) -> Any:
        """Return logits as an array, or the frames' logits and lengths as tensors."""
        with torch.autocast(batch.inputs.device.type, torch.bfloat16, self._autocasts):
            outputs = self.network(batch.inputs.to(self._dtype), batch.lengths)
        return outputs.to(self._dtype).cpu().numpy() if isinstance(outputs, Tensor) else outputs


class SimpleMember:
    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        if not {"weight", "bias"} <= weights.keys():
            raise RuntimeError("a simple model's arrays are missing")
        self._arrays = {name: tensor.numpy() for name, tensor in weights.items()}

    def __call__(self, batch: Batch) -> Any:
        return log_probabilities(self._arrays, batch.inputs.cpu().numpy())


def load_members(
    card: ModelCard, members: Mapping[str, Member], path: Path, device: torch.device
) -> dict[str, NetworkMember | SimpleMember]:
    def load(name: str) -> NetworkMember | SimpleMember:
        prefix = card.weights_prefix(name)
        own = {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}
        if name in SIMPLE_MODELS:
            return SimpleMember(own)
        return NetworkMember(card, members[name], own, device)

    try:
        weights = load_file(path)
        return {name: load(name) for name in members}
    except (OSError, SafetensorError, RuntimeError) as error:
        raise InputError(f"{path}: doesn't hold this model's weights: {error}") from None
