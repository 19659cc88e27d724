"""Keeps an encoder's output for each input in the cache, by the input's content.

Inputs are encoded in pieces, and each piece is written whole. So a stopped run loses only the
pieces in progress, and sweeps can share the store without a lock.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainables.atomic import atomic_write
from trainables.data.cache import Cache, digest
from trainables.data.dataset import Dataset
from trainables.encoders.loading import load_encoder
from trainables.encoders.sources import EncoderSource

_VERSION = 1
"""Increase this whenever an encoder would make something else of the same input."""
_PIECE_ITEMS = {"image": 32, "audio": 64, "text": 1024, "table": 1024}
_PIECE_BYTES = 1 << 25
Outputs = list[NDArray[Any]]


@dataclass(frozen=True)
class Recipe:
    """A recipe is all that a worker needs to encode pieces."""

    source: EncoderSource
    form: Mapping[str, Any]
    finetune: bool
    """If true, inputs are only prepared, because the rest of the encoder will be trained."""

    def start(self, device: Any) -> Callable[[Sequence[Any]], Outputs]:
        return PieceEncoder(self, device)


@dataclass(frozen=True)
class Piece:
    keys: NDArray[Any]
    items: Sequence[Any]

    def __len__(self) -> int:
        return len(self.keys)


class PieceEncoder:
    def __init__(self, recipe: Recipe, device: Any) -> None:
        self._finetune, self._encoder = recipe.finetune, load_encoder(recipe.source, recipe.form)
        self._encoder.to(device) if recipe.finetune else self._encoder.for_inference(device)

    def __call__(self, items: Sequence[Any]) -> Outputs:
        """Return each input's rows: one of features, one image, or its frames."""
        prepared = self._encoder.prepare(items)
        if not self._finetune:
            return [*map(np.atleast_2d, self._encoder.encode(prepared))]
        arrays = (tensor.half().cpu().numpy() for tensor in prepared)
        return [array if self._encoder.has_frames else array[None] for array in arrays]


class EncodingStore:
    action = "Encoding"

    def __init__(self, dataset: Dataset, source: EncoderSource, cache: Cache) -> None:
        assert dataset.raw is not None
        self.recipe, self._rows, self.piece_size = self._plan(dataset, source)
        self.key = digest(source.revision, self.recipe.form, self.recipe.finetune, _VERSION)
        self._folder, self._raw = cache.root / "encodings" / self.key, dataset.raw

    def _plan(self, dataset: Dataset, source: EncoderSource) -> tuple[Recipe, NDArray[Any], int]:
        """Return the recipe, the rows to encode, and how many inputs make a piece."""
        form = {k: v for k, v in dataset.preprocessing.items() if k in ("white", "black", "layer")}
        recipe = Recipe(source, form, dataset.profile == "finetuned")
        return recipe, dataset.used_rows(), _PIECE_ITEMS[dataset.kind]

    def missing(self) -> tuple[int, Iterator[Piece]]:
        """Return how many inputs are still to be encoded, and pieces that read them on demand."""
        keys, places = self._raw.unique(self._rows)
        stored = [keys[:0], *(own for _, own in self._pieces())]
        is_missing = ~np.isin(keys, np.concatenate(stored))
        return int(is_missing.sum()), self._read(keys[is_missing], places[is_missing])

    def expected_bytes(self) -> int:
        """Estimate the size of all the outputs from the pieces that are stored."""
        sizes = [(path.stat().st_size, len(keys)) for path, keys in self._pieces()]
        stored, count = map(sum, zip((0, 0), *sizes, strict=True))
        return stored * len(self._raw.unique(self._rows)[0]) // max(count, 1)

    def _read(self, keys: NDArray[Any], places: NDArray[Any]) -> Iterator[Piece]:
        items, size = [], 0
        for done, item in enumerate(self._raw.read(places), 1):
            items.append(item)
            size += len(item) if isinstance(item, str) else memoryview(item.content).nbytes
            is_full = len(items) == self.piece_size or size > _PIECE_BYTES
            if is_full or done == len(keys):
                yield Piece(keys[done - len(items) : done], items)
                items, size = [], 0

    def add(self, keys: NDArray[Any], outputs: Outputs) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        path = self._folder / f"{hashlib.sha256(keys.tobytes()).hexdigest()[:32]}.npy"
        with atomic_write(path, one_writer=False) as partial, partial.open("wb") as file:
            for array in (keys, np.cumsum([0, *map(len, outputs)]), np.concatenate(outputs)):
                np.save(file, array)

    def outputs(self, keys: NDArray[Any]) -> Iterator[tuple[int, NDArray[Any]]]:
        """Yield each index into ``keys`` with its output, in the order that they are stored."""
        wanted: dict[int, list[int]] = {}
        for index, key in enumerate(keys.tolist()):
            wanted.setdefault(key, []).append(index)
        for path, own in self._pieces():
            if not wanted.keys().isdisjoint(own.tolist()):
                with path.open("rb") as file:
                    _, offsets, values = (np.load(file) for _ in range(3))
                for key, start, end in zip(own.tolist(), offsets, offsets[1:], strict=False):
                    yield from ((index, values[start:end]) for index in wanted.pop(key, ()))
        if wanted:
            raise OSError(f"{self._folder}: encodings were deleted while they were in use")

    def _pieces(self) -> Iterator[tuple[Path, NDArray[Any]]]:
        return ((path, np.load(path)) for path in sorted(self._folder.glob("*.npy")))
