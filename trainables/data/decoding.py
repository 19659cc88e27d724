"""Decodes each sheet's images or clips once, into the cache."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator, Sequence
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
from trainables.errors import MAX_LISTED, several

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
    hashes: NDArray[Any]
    """Two rows have equal hashes if they decode to the same values."""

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
        key = key if settings.format_1 else digest(key)  # Deep images were scaled otherwise.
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
    hashes = np.concatenate([np.fromfile(entry / "hashes", np.uint64) for entry in entries])
    return Decoded(store, offsets, form, keys, hashes)


def codec_for(kind: str) -> Any:
    """Import the decoder on demand, because an image model needs no audio libraries."""
    return import_module("trainables.data.images" if kind == "image" else "trainables.data.audio")


def read_each(sheet: Sheet, read: Callable[[Item], Any]) -> Iterator[Any]:
    """Yield ``read(item)`` in row order. After a failure the rest are only tried, so that one
    error can name them all."""
    noun, problems, count = "image" if sheet.kind == "image" else "clip", list[str](), 0
    for row, result in enumerate(_attempts(sheet, read)):
        if isinstance(result, Exception):
            count += 1
            if count <= MAX_LISTED:
                cause = str(result) or repr(result)
                problems.append(f"{sheet.locate(row)}: the {noun} can't be read: {cause}")
        elif not count:
            yield result
    if count:
        raise several(problems, count, f"unreadable {noun}s")


def _attempts(sheet: Sheet, read: Callable[[Item], Any]) -> Iterator[Any]:
    """Yield each item's result or error, using threads if large or remote items prove slow."""
    assert sheet.media is not None

    def attempt(item: Item) -> tuple[Any, float]:
        started = time.perf_counter()
        try:
            result = read(item)
        except Exception as error:  # Decoders raise many types of error for a damaged file.
            result = error
        return result, time.perf_counter() - started

    items, are_slow = sheet.media.items(), False
    with ThreadPoolExecutor(min(pa.cpu_count(), _MAX_THREADS)) as pool:
        while chunk := list(islice(items, _ITEMS_AT_ONCE)):
            # One clip's matrix product is too small for BLAS threads, which spin between clips.
            with _thread_pools().limit(limits=1, user_api="blas"):
                timed = (pool.map if are_slow else map)(attempt, chunk)
                results, seconds = zip(*timed, strict=True)
            are_slow = median(seconds) > _SLOW_SECONDS
            yield from results


@lru_cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _filler(
    sheet: Sheet, codec: Any, form: dict[str, Any] | None, settings: DataSettings, cache: Cache
) -> Callable[[Path], None]:
    def choose_format() -> Any:
        """Pass over what can't be inspected, which decoding then reports with all the rest."""
        found = cache.track(_attempts(sheet, codec.inspect), len(sheet), f"Inspecting {sheet.name}")
        seen = [each for each in found if not isinstance(each, Exception)]
        return codec.choose_format(seen or read_each(sheet, codec.inspect), settings)

    def fill(entry: Path) -> None:
        chosen, lengths = form or choose_format(), []
        arrays = read_each(sheet, lambda item: codec.decode(item, chosen))
        with (entry / "values").open("wb") as values, (entry / "hashes").open("wb") as hashes:
            for array in cache.track(arrays, len(sheet), f"Decoding {sheet.name}"):
                values.write(content := array.tobytes())
                hashes.write(hashlib.sha256(content).digest()[:8])
                lengths.append(len(array))
        np.save(entry / "lengths.npy", lengths)
        (entry / "form.json").write_text(json.dumps(chosen))

    return fill
