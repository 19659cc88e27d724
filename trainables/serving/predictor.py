"""Runs an exported model together with its preprocessing."""

import json
import threading
from collections.abc import Iterator
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from trainables.data.decoding import codec_for, read_each
from trainables.data.features import RowEncoder
from trainables.data.sheet import Sheet
from trainables.errors import InputError
from trainables.packs.batch import Batch, default_device
from trainables.parallel import for_each
from trainables.plugins import CodeScope
from trainables.scoring.blend import Blend, Member
from trainables.serving.card import ModelCard, probability_names
from trainables.serving.members import load_members
from trainables.serving.raw_encoder import Inputs, RawEncoder
from trainables.tasks.loader import BatchLoader
from trainables.tasks.objectives import objective_for

_DECODED_VALUES = 1 << 23
"""About this many decoded pixels or mel values are held in memory at a time."""
_BATCH_VALUES = {False: 1 << 16, True: 1 << 17}
"""A batch has about this many values, by whether it holds clips."""
_USERS_BATCH = {False: 256, True: 16}
_USERS_CODE = threading.Lock()
"""A server calls from several threads, and the imported modules are the whole process's."""


class Predictor:
    def __init__(self, data: Path, with_encoder: bool = True) -> None:
        """Load the model from ``data``, which is an export's ``model/data`` folder.

        A caller that has encoded its inputs already can do without the pretrained encoder.
        """
        self.card = card = ModelCard.read(data / "model.json")
        self._device = default_device()
        self._dtype = torch.float64 if card.precision == "float64" else torch.float32
        self._objective: Any = objective_for(
            card.classes,
            card.transcribe,
            bigrams=_bigrams(data) if card.decoder == "beam" else None,
        )
        self._encoder = (
            RawEncoder(data, card, self._device) if card.has_encoder and with_encoder else None
        )
        self._blend = card.blend or Blend(members={"network": Member()})
        self._code = CodeScope(data / "code")
        with _USERS_CODE, self._code, torch.random.fork_rng([]):
            path = data / "weights.safetensors"
            self.members = load_members(card, self._blend.members, path, self._device)

    def row_encoder(self, decimal: str | None = None, day_first: bool | None = None) -> RowEncoder:
        """Return an encoder for one input. The arguments override what training found."""
        stored = self.card.preprocessing
        return RowEncoder(
            stored.get("columns", []), decimal, day_first, stored.get("format_1", False)
        )

    def predict(self, sheet: Sheet, encoder: RowEncoder) -> Iterator[pa.Table]:
        """Yield the predictions for a sheet's rows in order, one chunk at a time."""
        return starmap(self.run, self.inputs(sheet, encoder))

    def inputs(self, sheet: Sheet, encoder: RowEncoder) -> Iterator[Inputs]:
        """Yield the members' inputs for a sheet's rows in order, one chunk at a time."""
        card = self.card
        if sheet.kind != ("table" if card.takes_rows else card.kind):
            raise InputError(
                f"{sheet.name}: holds {sheet.kind} data, and the model takes {card.kind} data."
            )
        if self._encoder:
            yield from self._encoder.features(sheet, encoder)
            return
        if card.kind == "table":
            yield encoder.encode(sheet), None
            return
        decode, held, size = codec_for(card.kind).decode, [], 0
        for row, item in enumerate(read_each(sheet, lambda i: decode(i, card.preprocessing)), 1):
            held.append(item)
            size += item.size
            if size >= _DECODED_VALUES or row == len(sheet):
                offsets = np.cumsum([0, *map(len, held)]) if card.kind == "audio" else None
                yield np.concatenate(held), offsets
                held, size = [], 0

    def batches(self, inputs: NDArray[Any], offsets: NDArray[Any] | None) -> Iterator[Batch]:
        loader = BatchLoader(inputs, offsets, self.card.preprocessing, self._device)
        rows = np.arange(len(inputs) if offsets is None else len(offsets) - 1)
        size = _USERS_BATCH[offsets is not None]
        for start in range(0, len(rows), size):
            yield loader.batch(rows[start : start + size], self._dtype)

    def run(
        self, inputs: NDArray[Any], offsets: NDArray[Any] | None = None, confidence: bool = False
    ) -> pa.Table:
        """Predict transcripts, or classes and probabilities, from inputs in `Dataset` layout.

        With ``confidence``, transcripts come with the mean probability of their characters.
        """
        card, count = self.card, len(inputs) if offsets is None else len(offsets) - 1
        texts, best = np.empty(count * card.transcribe, object), np.empty(count, np.int64)
        probabilities = np.empty((len(card.classes) * (not card.transcribe), count), np.float32)
        sureness = np.empty(len(texts), np.float32)
        loader = BatchLoader(inputs, offsets, card.preprocessing, self._device)

        @torch.inference_mode()
        def fill(rows: NDArray[Any]) -> None:
            batch = loader.batch(rows, self._dtype)
            outputs = {name: member(batch) for name, member in self.members.items()}
            if card.transcribe:
                [(logits, lengths)] = outputs.values()
                texts[rows] = self._objective.decode((logits[None], lengths))[0]
                if confidence:
                    sureness[rows] = self._objective.confidence((logits, lengths))
                return
            places = slice(rows[0], rows[-1] + 1) if offsets is None else rows
            blended, best[places] = self._blend.answers(outputs, card.classes)
            probabilities[:, places] = np.exp(blended.T)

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
            found = pa.table({"prediction": pa.array(texts, pa.string())})
            return found.append_column("confidence", [sureness]) if confidence else found
        columns = [pa.array(card.classes).take(best), *probabilities]
        return pa.table(columns, ["prediction", *probability_names(card.classes)])


def _bigrams(data: Path) -> dict[str, int]:
    try:
        return dict(json.loads((path := data / "bigrams.json").read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{path}: is damaged: {error}") from None


def _batches(count: int, offsets: NDArray[Any] | None, limit: int) -> Iterator[NDArray[Any]]:
    """Batch rows in order, or clips by length, aiming at ``limit`` rows or frames in each batch."""
    order = np.arange(count) if offsets is None else np.argsort(-np.diff(offsets), kind="stable")
    start = 0
    while start < count:
        longest = 1 if offsets is None else offsets[order[start] + 1] - offsets[order[start]]
        size = max(limit // longest, 8)
        yield order[start : start + size]
        start += size
