"""Runs an exported network together with its preprocessing."""

import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load_file

from trainables.data.decoding import codec_for, read_each
from trainables.data.features import RowEncoder
from trainables.data.sheet import Sheet
from trainables.errors import InputError
from trainables.models import parse_model
from trainables.models.backbones import build_backbone
from trainables.models.network import Network
from trainables.packs.batch import default_device
from trainables.parallel import for_each
from trainables.plugins import CodeScope
from trainables.serving.card import ModelCard
from trainables.serving.raw_encoder import RawEncoder
from trainables.tasks.loader import BatchLoader
from trainables.tasks.objectives import objective_for

_DECODED_VALUES = 1 << 23
"""About this many decoded pixels or mel values are held in memory at a time."""
_BATCH_VALUES = {False: 1 << 16, True: 1 << 17}
"""A batch has about this many values, by whether it holds clips."""
_USERS_CODE = threading.Lock()
"""A server calls from several threads, and the imported modules are the whole process's."""


class Predictor:
    def __init__(self, data: Path) -> None:
        """Load the model from ``data``, which is an export's ``model/data`` folder."""
        self.card = card = ModelCard.read(data / "model.json")
        self._device = default_device()
        self._dtype = torch.float64 if card.precision == "float64" else torch.float32
        self._objective: Any = objective_for(card.classes, card.transcribe)
        self._encoder = RawEncoder(data, card, self._device) if card.has_encoder else None
        has_frames = card.kind == "audio" and not card.has_encoder
        self._code = CodeScope(data / "code")
        with _USERS_CODE, self._code, torch.random.fork_rng([]):
            model = parse_model(card.model)
            backbone = build_backbone(model, card.input_shape, has_frames)
            network = Network(backbone.module, self._objective.head(backbone.features), None)
        self.network = network.to(self._device, self._dtype).eval()
        path = data / "weights.safetensors"
        try:
            weights = load_file(path).items()
            network.load_state_dict({k: v for k, v in weights if not k.startswith("unsupervised.")})
        except (OSError, SafetensorError, RuntimeError) as error:
            raise InputError(f"{path}: doesn't hold this model's weights: {error}") from None

    def row_encoder(self, decimal: str | None = None, day_first: bool | None = None) -> RowEncoder:
        """Return an encoder for one input. The arguments override what training found."""
        stored = self.card.preprocessing
        return RowEncoder(
            stored.get("columns", []), decimal, day_first, stored.get("format_1", False)
        )

    def predict(self, sheet: Sheet, encoder: RowEncoder) -> Iterator[pa.Table]:
        """Yield the predictions for a sheet's rows in order, one chunk at a time."""
        card = self.card
        if sheet.kind != ("table" if card.takes_rows else card.kind):
            raise InputError(
                f"{sheet.name}: holds {sheet.kind} data, and the model takes {card.kind} data."
            )
        if self._encoder:
            yield from map(self.run, self._encoder.features(sheet, encoder))
            return
        if card.kind == "table":
            yield self.run(encoder.encode(sheet))
            return
        decode, held, size = codec_for(card.kind).decode, [], 0
        for row, item in enumerate(read_each(sheet, lambda i: decode(i, card.preprocessing)), 1):
            held.append(item)
            size += item.size
            if size >= _DECODED_VALUES or row == len(sheet):
                offsets = np.cumsum([0, *map(len, held)]) if card.kind == "audio" else None
                yield self.run(np.concatenate(held), offsets)
                held, size = [], 0

    def run(self, inputs: NDArray[Any], offsets: NDArray[Any] | None = None) -> pa.Table:
        """Predict transcripts, or classes and probabilities, from inputs in `Dataset` layout."""
        card, count = self.card, len(inputs) if offsets is None else len(offsets) - 1
        texts, best = np.empty(count * card.transcribe, object), np.empty(count, np.int64)
        probabilities = np.empty((len(card.classes) * (not card.transcribe), count), np.float32)
        loader = BatchLoader(inputs, offsets, card.preprocessing, self._device)

        @torch.inference_mode()
        def fill(rows: NDArray[Any]) -> None:
            batch = loader.batch(rows, self._dtype)
            with torch.autocast(self._device.type, torch.bfloat16, card.precision == "bfloat16"):
                outputs = self.network(batch.inputs, batch.lengths)
            if card.transcribe:
                texts[rows] = self._objective.decode((outputs[0][None], outputs[1]))[0]
                return
            logits = outputs.to(self._dtype)
            places = slice(rows[0], rows[-1] + 1) if offsets is None else rows
            best[places] = logits.cpu().numpy().argmax(1)
            probabilities[:, places] = logits.T.softmax(0).cpu().numpy()

        batches = list(
            _batches(count, offsets, _BATCH_VALUES[offsets is not None] // inputs[0].size)
        )
        # A user's module runs on one thread, because it may keep state in a pass, as hooks do.
        if self._device.type == "cpu" and "factory" not in card.model:
            for_each(fill, batches)
        else:
            with _USERS_CODE, self._code:
                for rows in batches:
                    fill(rows)
        if card.transcribe:
            return pa.table({"prediction": pa.array(texts, pa.string())})
        columns = [pa.array(card.classes).take(best), *probabilities]
        return pa.table(columns, ["prediction", *probability_names(card.classes)])


def probability_names(classes: Sequence[str]) -> list[str]:
    return [f"probability_{name}" for name in classes]


def _batches(count: int, offsets: NDArray[Any] | None, limit: int) -> Iterator[NDArray[Any]]:
    """Batch rows in order, or clips by length, aiming at ``limit`` rows or frames in each batch."""
    order = np.arange(count) if offsets is None else np.argsort(-np.diff(offsets), kind="stable")
    start = 0
    while start < count:
        longest = 1 if offsets is None else offsets[order[start] + 1] - offsets[order[start]]
        size = max(limit // longest, 8)
        yield order[start : start + size]
        start += size
