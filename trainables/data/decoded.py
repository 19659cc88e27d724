"""Gives the sheets' images or clips as one array in the cache, decoding each of them only once."""

import hashlib
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainables.data.cache import Cache, digest
from trainables.data.decoding import codec_for
from trainables.data.files import are_listed
from trainables.data.mapped import MappedArray
from trainables.data.media import Media
from trainables.data.settings import DataSettings
from trainables.data.sharding import Sharder, Sharing, family_of
from trainables.data.shards import ROWS, Layout, layout_path
from trainables.data.sheet import Sheet
from trainables.storage import StoragePath

_SAMPLED_VALUES = 2_000_000
"""The mean and scale are estimated from about this many values."""


@dataclass(frozen=True)
class Decoded:
    store: MappedArray
    offsets: NDArray[Any] | None
    """For audio, clip ``r`` consists of the frames from ``offsets[r]`` up to ``offsets[r + 1]``."""
    form: dict[str, Any]
    keys: NDArray[Any]
    """Two rows have equal keys if their sources are the same, byte for byte."""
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


def decode_sheets(
    sheets: Sequence[Sheet], settings: DataSettings, cache: Cache, sharing: Sharing | None = None
) -> Decoded:
    """Decode the sheets, converting all to the image size or sample rate chosen for the first."""
    paths, layouts = [], list[Layout]()
    for sheet in sheets:
        try:
            entry = _entry(sheet, layouts[0].form if layouts else None, settings, cache, sharing)
        except OSError as error:
            raise OSError(f"{sheet.name}: {error}") from error
        paths.append(entry / "values")
        layouts.append(Layout.read(StoragePath.of(entry / ROWS)))
    kind, form = layouts[0].kind, layouts[0].form
    lengths, keys, hashes = (
        np.concatenate([each.column(name) for each in layouts])
        for name in ("length", "key", "hash")
    )
    # Two kinds of CPU may round a clip's values differently, and its copies are copies even so.
    _, first, same = np.unique(keys, return_index=True, return_inverse=True)
    offsets = np.concatenate([[0], lengths]).cumsum() if kind == "audio" else None
    store = MappedArray(tuple(paths), tuple(form["shape"]), codec_for(kind).DTYPE)
    return Decoded(store, offsets, form, keys, hashes[first[same]])


def content_digests(
    sheets: Sequence[Sheet], decoded: Decoded, settings: DataSettings, cache: Cache
) -> Iterator[str]:
    """Yield both digests of the content that a fingerprint may have, the quicker one first.

    One hashes the files end to end. The other hashes the items' keys, and so needs no further read
    of an object store. Neither depends on where the files are.
    """
    media = [sheet.media for sheet in sheets if sheet.media]

    def by_files() -> str:
        forms = [None, *[decoded.form] * (len(media) - 1)]
        pairs = zip(media, forms, strict=True)
        return digest([_key(cache.content_key(m.files), m, form, settings) for m, form in pairs])

    def by_items() -> str:
        return digest(hashlib.sha256(decoded.keys.tobytes()).hexdigest(), decoded.form)

    is_remote = any(are_listed(each.files) for each in media)
    for find in (by_items, by_files) if is_remote else (by_files, by_items):
        yield find()


def _key(files: str, media: Media, form: dict[str, Any] | None, settings: DataSettings) -> str:
    key = digest(files, media.recipe, form or [settings.image_size, settings.sample_rate])
    return key if settings.format_1 else digest(key)  # Deep images were scaled otherwise.


def _entry(
    sheet: Sheet,
    form: dict[str, Any] | None,
    settings: DataSettings,
    cache: Cache,
    sharing: Sharing | None,
) -> Path:
    assert sheet.media is not None
    key = digest(_key(cache.files_key(sheet.media.files), sheet.media, form, settings), ROWS)
    name, entry = cache.entry_name(key), cache.get(key)
    if sharing and sharing.workers:
        if not (layout := _stored_layout(sharing.root, name)):
            cache.require_writable()
            folder = f"shards/{cache.entry_name(family_of(sheet))}"
            layout = Sharder(sheet, cache, sharing, folder).layout(form, settings)
            layout.write(layout_path(sharing.root, name))
        return cache.add_once(key, partial(layout.join, sharing.root))
    if entry:
        return entry
    with suppress(OSError):  # The data itself may be in reach where the storage is not.
        if sharing and (layout := _stored_layout(sharing.root, name)):
            return cache.add_once(key, partial(layout.join, sharing.root))
    own, folder = (
        Sharing(StoragePath.of(cache.root)),
        f"shards/{cache.entry_name(family_of(sheet))}",
    )
    with cache.locked(family_of(sheet)):
        if not (entry := cache.get(key)):
            layout = Sharder(sheet, cache, own, folder).layout(form, settings)
            entry = cache.add_once(key, partial(layout.join, own.root))
            shutil.rmtree(cache.root / folder, ignore_errors=True)
    return entry


def _stored_layout(root: StoragePath, name: str) -> Layout | None:
    with suppress(FileNotFoundError, pa.ArrowInvalid):
        if (layout := Layout.read(layout_path(root, name))).is_stored(root):
            return layout
    return None
