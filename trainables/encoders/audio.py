"""Encodes sound with Whisper's encoder, or with wav2vec2 or a relative such as HuBERT.

To classify, features are averaged over time and over all blocks. The top blocks of a speech
recogniser keep only the words, and the lower ones the voice and other sounds. To transcribe, one
block's frames are kept, those of the closing silence included.
"""

import threading
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import islice
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from trainables.data.audio import read_samples
from trainables.data.media import Item
from trainables.data.raw import FRAMES_A_SECOND
from trainables.encoders.base import SAFELY, Encoder, mean_frame
from trainables.encoders.sources import EncoderSource

_WINDOW_SECONDS = 30


class AudioEncoder(Encoder):
    """Frames are the outputs of the model's convolutions, which are never trained."""

    _silence = 5
    """Each clip is followed by this many frames of silence, which are left out of the average."""

    def __init__(self, source: EncoderSource, form: Mapping[str, Any], **options: Any) -> None:
        super().__init__(source, form, **options)
        self._extractor = transformers.AutoFeatureExtractor.from_pretrained(source.path, **SAFELY)
        self._window = _WINDOW_SECONDS * FRAMES_A_SECOND
        self._transcribes, count = "layer" in form, len(super().blocks())
        self._layer = form.get("layer") or count
        if self._layer > count:
            raise ValueError(f"it has {count} blocks, and model.layer is {self._layer}")

    @abstractmethod
    def _frames(self, samples: NDArray[Any]) -> Tensor: ...

    @abstractmethod
    def _block_outputs(self, frames: Tensor, mask: Tensor | None) -> Iterator[Tensor]: ...

    def prepare(self, items: Sequence[Item]) -> list[Tensor]:
        rate = self._extractor.sampling_rate
        silence = (self._silence + 2) * rate // FRAMES_A_SECOND  # so that a frame is always left
        return [self._frames(np.pad(read_samples(item, rate), (0, silence))) for item in items]

    def _extracted(self, samples: NDArray[Any]) -> Tensor:
        found = self._extractor(
            samples,
            sampling_rate=self._extractor.sampling_rate,
            padding="longest",
            truncation=False,
            return_tensors="pt",
        )
        return found[self.model.main_input_name].to(self.model.device, self.model.dtype)

    def blocks(self) -> list[nn.Module]:
        return super().blocks()[: self._layer]

    def pooled(self, inputs: Tensor, mask: Tensor | None) -> Tensor:
        """Run a long clip in windows, which is the longest that Whisper has positions for."""
        windows = []
        for start in range(0, inputs.shape[1], self._window):
            part, own = slice(start, start + self._window), None
            if mask is not None:  # Attention needs a frame even where a window is all padding.
                own = mask[:, part].clone()
                own[:, 0] = True
            outputs = self._block_outputs(inputs[:, part], own)
            if self._transcribes:
                outputs = islice(outputs, self._layer - 1, self._layer)
            windows.append(reduce(torch.add, (output.float() for output in outputs)))
        if self._transcribes:
            return torch.cat(windows, 1)
        frames = torch.cat(windows, 1)[:, : -self._silence]
        return mean_frame(frames, None if mask is None else mask[:, self._silence :])


class WhisperEncoder(AudioEncoder):
    """This runs the encoder's layers itself, because its ``forward`` pads every clip to 30 s."""

    _silence = 25  # Whisper has never heard a clip end without any.

    def __init__(self, source: EncoderSource, form: Mapping[str, Any]) -> None:
        super().__init__(source, form, key_mapping={r"^(model\.)?encoder\.": ""})
        self._window = self.model.config.max_source_positions

    def _model_class(self) -> Any:
        from transformers.models.whisper import modeling_whisper

        return modeling_whisper.WhisperEncoder

    def _frames(self, samples: NDArray[Any]) -> Tensor:
        convolved = functional.gelu(self.model.conv1(self._extracted(samples)))
        return functional.gelu(self.model.conv2(convolved))[0].T

    def _block_outputs(self, frames: Tensor, mask: Tensor | None) -> Iterator[Tensor]:
        states = frames + self.model.embed_positions.weight[: frames.shape[1]]
        bias = None if mask is None else mask[:, None, None].to(states.dtype).log()
        for layer in self.model.layers:
            states = layer(states, bias)
            yield self.model.layer_norm(states)


class Wav2Vec2Encoder(AudioEncoder):
    def __init__(self, source: EncoderSource, form: Mapping[str, Any]) -> None:
        super().__init__(source, form)
        self._pass = own = threading.local()  # Several threads may run the model at once.
        for layer in self.model.encoder.layers:
            layer.register_forward_hook(lambda _layer, _inputs, output: own.outputs.append(output))

    def _frames(self, samples: NDArray[Any]) -> Tensor:
        return self.model.feature_extractor(self._extracted(samples))[0].T

    def _block_outputs(self, frames: Tensor, mask: Tensor | None) -> Iterator[Tensor]:
        self._pass.outputs = outputs = list[Any]()
        self.model.encoder(_first(self.model.feature_projection(frames)), attention_mask=mask)
        self._pass.outputs = []
        return (functional.layer_norm(s, s.shape[-1:]) for s in map(_first, outputs))


def _first(output: Any) -> Tensor:
    return output[0] if isinstance(output, tuple) else output
