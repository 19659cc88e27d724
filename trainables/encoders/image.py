"""Encodes images with a vision transformer, such as DINOv2 or ViT, or a convolutional network."""

from collections.abc import Mapping, Sequence
from typing import Any

import transformers
from torch import Tensor, nn

from trainables.data.images import upright
from trainables.data.media import Item
from trainables.encoders.base import SAFELY, Encoder
from trainables.encoders.sources import EncoderSource

_DECODED_SIDE = 512
"""A large JPEG is decoded scaled down, but to no less than this or twice the model's input."""


class ImageEncoder(Encoder):
    has_frames = False

    def __init__(self, source: EncoderSource, form: Mapping[str, Any]) -> None:
        super().__init__(source, form)
        # Pillow is always there, so every machine resizes alike.
        processor = transformers.AutoImageProcessor
        self._processor = processor.from_pretrained(source.path, backend="pil", **SAFELY)
        names = (name for name, _ in self._body().named_parameters())
        self._has_class_token = any(n.endswith(("cls_token", "class_embedding")) for n in names)
        self._side = max(_DECODED_SIDE, 2 * getattr(self._body().config, "image_size", 0))

    def _body(self) -> nn.Module:
        return getattr(self.model, "vision_model", self.model)  # CLIP has a text model too.

    def prepare(self, items: Sequence[Item]) -> list[Tensor]:
        images = (upright(item, self.form, self._side).convert("RGB") for item in items)
        return [self._processor(image, return_tensors="pt").pixel_values[0] for image in images]

    def pooled(self, inputs: Tensor, mask: Tensor | None) -> Tensor:
        states = self._body()(pixel_values=inputs).last_hidden_state
        if states.dim() == 4:
            return states.mean((2, 3))
        return states[:, 0] if self._has_class_token else states.mean(1)
