"""Decodes each sheet's images or clips once, into the cache."""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from trainables.data.cache import Cache, digest
from trainables.data.mapped import MappedArray
from trainables.data.media import Item
from trainables.data.settings import DataSettings
from trainables.data.sheet import Sheet
from trainables.errors import InputError

_SAMPLED_ITEMS = 2_000_000
"""About how many values the mean and scale are taken from."""
_ITEMS_AT_ONCE, _MOST_THREADS = 64, 8
_SLOW_SECONDS = 1e-3
"""An item that takes less is mostly Python's work, which threads can't share."""


@dataclass(frozen=True)
class Decoded:
    store: MappedArray
    offsets: NDArray[Any] | None
    """For clips: row ``r`` is the frames from ``offsets[r]`` up to ``offsets[r + 1]``."""
    form: dict[str, Any]
    keys: list[str]

    def statistics(self, rows: NDArray[Any]) -> dict[str, list[float]]:
        """The mean and scale of each channel or mel band, from an even sample of ``rows``."""
        shape = self.store.item_shape
        count = max(256, _SAMPLED_ITEMS // int(np.prod(shape)))
        if self.offsets is not None:
            rows = rows[:: -(-len(rows) // 1000)]
            rows = np.concatenate([np.arange(*self.offsets[r : r + 2]) for r in rows])
        sample = self.store[rows[:: -(-len(rows) // count)]].astype(np.float64)
        axes = (0, *range(2, sample.ndim))
        return {"mean": sample.mean(axes).tolist(), "scale": sample.std(axes).clip(1e-3).tolist()}


def decode_sheets(sheets: Sequence[Sheet], settings: DataSettings, cache: Cache) -> Decoded:
    """The first sheet settles the size or sample rate, and the others are brought to it."""
    assert sheets[0].media is not None
    kind = sheets[0].media.kind
    codec = codec_for(kind)
    form: dict[str, Any] | None = None
    entries, keys = [], []
    for sheet in sheets:
        assert sheet.media is not None
        asked = form or [settings.image_size, settings.sample_rate]
        key = digest(cache.content_key(sheet.media.files), sheet.media.recipe, asked)
        entry = cache.get(key) or cache.add(key, _filler(sheet, codec, form, settings, cache))
        form = json.loads((entry / "form.json").read_text())
        entries.append(entry)
        keys.append(key)
    assert form is not None
    store = MappedArray(
        tuple(entry / "values" for entry in entries), tuple(form["shape"]), codec.DTYPE
    )
    offsets = None
    if kind == "audio":
        offsets = np.concatenate([[0], *(np.load(e / "lengths.npy") for e in entries)]).cumsum()
    return Decoded(store, offsets, form, keys)


def codec_for(kind: str) -> Any:
    """Imported on demand, for a model of images needs no audio libraries."""
    return import_module("trainables.data.images" if kind == "image" else "trainables.data.audio")


def read_each(sheet: Sheet, read: Callable[[Item], Any]) -> Iterator[Any]:
    """In order. Once items prove slow, being large or far away, several are read at a time."""
    assert sheet.media is not None

    def read_row(row: int, item: Item) -> tuple[Any, float]:
        started = time.perf_counter()
        try:
            return read(item), time.perf_counter() - started
        except Exception as error:  # decoders raise many kinds for a damaged file
            noun = "image" if sheet.kind == "image" else "clip"
            raise InputError(
                f"{sheet.locate(row)}: the {noun} can't be read: {str(error) or repr(error)}"
            ) from None

    items, are_slow = sheet.media.items(), False
    with ThreadPoolExecutor(min(pa.cpu_count(), _MOST_THREADS)) as pool:
        for first in range(0, len(sheet), _ITEMS_AT_ONCE):
            rows, some = range(first, len(sheet)), islice(items, _ITEMS_AT_ONCE)
            # BLAS would split each clip's small product, and its threads spin between clips.
            with _libraries().limit(limits=1, user_api="blas"):
                found, seconds = zip(
                    *(pool.map if are_slow else map)(read_row, rows, some), strict=True
                )
            are_slow = median(seconds) > _SLOW_SECONDS
            yield from found


@lru_cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


def _filler(
    sheet: Sheet, codec: Any, form: dict[str, Any] | None, settings: DataSettings, cache: Cache
) -> Callable[[Path], None]:
    def each(read: Callable[[Item], Any], description: str) -> Iterable[Any]:
        return cache.track(read_each(sheet, read), len(sheet), f"{description} {sheet.name}")

    def fill(entry: Path) -> None:
        chosen = form or codec.choose_format(each(codec.inspect, "Inspecting"), settings)
        lengths = []
        with (entry / "values").open("wb") as values:
            for array in each(lambda item: codec.decode(item, chosen), "Decoding"):
                values.write(array.tobytes())
                lengths.append(len(array))
        np.save(entry / "lengths.npy", lengths)
        (entry / "form.json").write_text(json.dumps(chosen))

    return fill
