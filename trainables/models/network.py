"""Joins a backbone θ to its supervised head φ and, for some methods, its unsupervised head η."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from trainables.models.layers import Linear, length_mask


class Network(nn.Module):
    def __init__(
        self,
        backbone: nn.Module,
        supervised: nn.Module,
        unsupervised: nn.Module | None,
        encoder: nn.Module | None = None,
    ) -> None:
        """A pretrained ``encoder`` is part of θ, before the backbone, only if it is fine-tuned."""
        super().__init__()
        self.encoder = encoder
        self.backbone = backbone
        self.supervised = supervised
        self.unsupervised = unsupervised
        self._frozen_norms = [
            layer
            for module in backbone.modules()
            if {weight.requires_grad for weight in module.parameters()} == {False}
            for layer in module.modules()
            if getattr(layer, "track_running_stats", False)
        ]

    def train(self, mode: bool = True) -> Self:
        """Keep batch norm in evaluation mode wherever the weights are frozen."""
        super().train(mode)
        for layer in self._frozen_norms:
            layer.eval()
        return self

    def forward(
        self, inputs: Tensor, lengths: Tensor | None = None, head: str = "supervised"
    ) -> Any:
        if self.encoder is not None:
            encoded = self.encoder(inputs, lengths)
            inputs, lengths = encoded, lengths if encoded.dim() == 3 else None
        features = self.backbone(inputs) if lengths is None else self.backbone(inputs, lengths)
        return getattr(self, head)(features)


class ExampleHead(Linear):
    """Produces one output per example, averaging a clip's frames first."""

    def forward(self, features: Any) -> Tensor:
        if not isinstance(features, Tensor):
            frames, lengths = features
            mask = length_mask(lengths.to(frames.device), frames.shape[1])[..., None]
            features = (frames * mask).sum(1) / mask.sum(1)
        return super().forward(features)


class FrameHead(nn.Linear):
    """Produces one output per frame, and returns the clips' lengths too."""

    def forward(self, features: Any) -> Any:
        frames, lengths = features
        return super().forward(frames), lengths.to(frames.device)


class LastFrameHead(nn.Linear):
    def forward(self, features: Any) -> Tensor:
        frames, lengths = features
        clips = torch.arange(len(frames), device=frames.device)
        return super().forward(frames[clips, lengths.to(frames.device) - 1])
