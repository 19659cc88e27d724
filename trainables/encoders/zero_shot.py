"""Keeps a speech recogniser's own transcripts of some held-out clips, as encodings are kept."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainables.data.dataset import Dataset
from trainables.encoders.sources import EncoderSource
from trainables.encoders.store import EncodingStore, Outputs, Recipe

CLIPS = 32
"""Whisper takes a second or two of a core for any clip, however short, so few are transcribed."""


class _Transcribing(Recipe):
    def start(self, device: Any) -> Callable[[Sequence[Any]], Outputs]:
        from trainables.encoders.recognisers import Recogniser

        return Recogniser(self.source, self.form["characters"], device)


class ZeroShotStore(EncodingStore):
    action = "Transcribing"

    def _plan(self, dataset: Dataset, source: EncoderSource) -> tuple[Recipe, NDArray[Any], int]:
        assert dataset.raw is not None
        scored = dataset.test if len(dataset.test) else dataset.validation
        recipe = _Transcribing(source, {"characters": "".join(dataset.classes)}, False)
        return recipe, dataset.raw.sample(scored.rows, CLIPS, None), 4

    def transcripts(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the sampled rows, and what the model heard in each."""
        texts = np.empty(len(self._rows), object)
        for index, content in self.outputs(self._raw.keys[self._rows, 0]):
            texts[index] = content.tobytes().decode()
        return self._rows, texts
