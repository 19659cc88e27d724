"""Runs an export's pretrained encoder, which turns raw inputs into those of its network."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file

from trainables.data.decoding import read_each
from trainables.data.features import RowEncoder
from trainables.data.sheet import Sheet
from trainables.encoders.loading import load_encoder
from trainables.encoders.projection import project
from trainables.encoders.sources import EncoderSource
from trainables.errors import InputError
from trainables.serving.card import ModelCard

_TEXTS_AT_ONCE, _PREPARED_AT_ONCE = 2048, 128
type Inputs = tuple[NDArray[Any], NDArray[Any] | None]
"""These are rows, or frames with the offsets of their clips."""


class RawEncoder:
    def __init__(self, data: Path, card: ModelCard, device: torch.device) -> None:
        source = EncoderSource(str(data / "encoder"), str(data / "encoder"))
        self._encoder = load_encoder(source, card.preprocessing).for_inference(device)
        try:
            self._projection = load_file(path := data / "projection.safetensors")
        except (OSError, SafetensorError) as error:
            raise InputError(f"{path}: is damaged: {error}") from None

    def features(self, sheet: Sheet, rows: RowEncoder) -> Iterator[Inputs]:
        """Yield the network's inputs for the sheet's rows in order, one chunk at a time."""
        if sheet.media:
            prepared = read_each(sheet, lambda item: self._encoder.prepare([item])[0])
            while chunk := list(islice(prepared, _PREPARED_AT_ONCE)):
                found = self._encoder.encode(chunk)
                if found[0].ndim == 2:
                    yield np.concatenate(found), np.cumsum([0, *map(len, found)])
                else:
                    yield project(np.stack(found)[:, None], self._projection), None
            return
        others, columns = rows.encode(sheet), rows.texts(sheet)
        for start in range(0, len(sheet), _TEXTS_AT_ONCE):
            part = slice(start, start + _TEXTS_AT_ONCE)
            texts = (self._encoder.prepare(column[part].to_pylist()) for column in columns)
            features = np.stack([*map(self._encoder.encode, texts)], 1)
            yield np.hstack([others[part], project(features, self._projection)]), None
