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

_SAMPLED_VALUES = 2_000_000
"""The mean and scale are estimated from about this many values."""
_ITEMS_AT_ONCE, _MAX_THREADS = 64, 8
_SLOW_SECONDS = 1e-3
"""An item that is read faster than this mostly holds the GIL, so threads wouldn't help."""


@dataclass(frozen=True)
class Decoded:
    store: MappedArray
    offsets: NDArray[Any] | None
    """For audio, clip ``r`` consists of the frames from ``offsets[r]`` up to ``offsets[r + 1]``."""
    form: dict[str, Any]
    keys: list[str]

    def statistics(self, rows: NDArray[Any]) -> dict[str, list[float]]:
        """Estimate each channel's or mel band's mean and scale from an even sample of ``rows``."""
        shape = self.store.item_shape
        count = max(256, _SAMPLED_VALUES // int(np.prod(shape)))
        if self.offsets is not None:
            rows = rows[:: -(-len(rows) // 1000)]
            rows = np.concatenate([np.arange(*self.offsets[r : r + 2]) for r in rows])
        sample = self.store[rows[:: -(-len(rows) // count)]].astype(np.float64)
        axes = (0, *range(2, sample.ndim))
        return {"mean": sample.mean(axes).tolist(), "scale": sample.std(axes).clip(1e-3).tolist()}


def decode_sheets(sheets: Sequence[Sheet], settings: DataSettings, cache: Cache) -> Decoded:
    """Decode the sheets, converting all to the image size or sample rate chosen for the first."""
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
    paths = tuple(entry / "values" for entry in entries)
    store = MappedArray(paths, tuple(form["shape"]), codec.DTYPE)
    offsets = None
    if kind == "audio":
        offsets = np.concatenate([[0], *(np.load(e / "lengths.npy") for e in entries)]).cumsum()
    return Decoded(store, offsets, form, keys)


def codec_for(kind: str) -> Any:
    """Import the decoder on demand, because an image model needs no audio libraries."""
    return import_module("trainables.data.images" if kind == "image" else "trainables.data.audio")


def read_each(sheet: Sheet, read: Callable[[Item], Any]) -> Iterator[Any]:
    """Yield ``read(item)`` in row order, using threads if large or remote items prove slow."""
    assert sheet.media is not None

    def read_row(row: int, item: Item) -> tuple[Any, float]:
        started = time.perf_counter()
        try:
            return read(item), time.perf_counter() - started
        except Exception as error:  # Decoders raise many types of error for a damaged file.
            noun = "image" if sheet.kind == "image" else "clip"
            raise InputError(
                f"{sheet.locate(row)}: the {noun} can't be read: {str(error) or repr(error)}"
            ) from None

    items, are_slow = sheet.media.items(), False
    with ThreadPoolExecutor(min(pa.cpu_count(), _MAX_THREADS)) as pool:
        for first in range(0, len(sheet), _ITEMS_AT_ONCE):
            rows, chunk = range(first, len(sheet)), islice(items, _ITEMS_AT_ONCE)
            # One clip's matrix product is too small for BLAS threads, which spin between clips.
            with _thread_pools().limit(limits=1, user_api="blas"):
                timed = (pool.map if are_slow else map)(read_row, rows, chunk)
                results, seconds = zip(*timed, strict=True)
            are_slow = median(seconds) > _SLOW_SECONDS
            yield from results


@lru_cache
def _thread_pools() -> ThreadpoolController:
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
