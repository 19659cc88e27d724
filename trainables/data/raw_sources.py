"""Finds the content keys of a data set's texts, images or clips, and reads them on demand."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, compress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainables.data.cache import Cache, digest
from trainables.data.decoding import codec_for, read_each
from trainables.data.files import File
from trainables.data.media import Item
from trainables.data.raw import RawInputs
from trainables.data.sheet import Sheet


def content_keys(contents: Iterable[bytes]) -> NDArray[Any]:
    hashes = b"".join(hashlib.sha256(content).digest()[:8] for content in contents)
    return np.frombuffer(hashes, "<u8")


def text_keys(texts: pa.Array) -> NDArray[Any]:
    blocks = (texts[start : start + 8192].to_pylist() for start in range(0, len(texts), 8192))
    return content_keys(text.encode() for text in chain.from_iterable(blocks))


def raw_texts(columns: Sequence[pa.Array], keys: Sequence[NDArray[Any]]) -> RawInputs:
    def read(places: NDArray[Any]) -> Iterator[str]:
        for row, column in zip(*np.divmod(places, len(columns)), strict=True):
            yield columns[column][row].as_py()

    return RawInputs(np.stack(keys, 1), read)


def raw_media(sheets: Sequence[Sheet], cache: Cache) -> RawInputs:
    keys = np.concatenate([_media_keys(sheet, cache) for sheet in sheets])

    def read(places: NDArray[Any]) -> Iterator[Item]:
        for sheet in only_rows(sheets, places):
            yield from read_each(sheet, standalone)

    return RawInputs(keys[:, None], read)


def only_rows(sheets: Sequence[Sheet], rows: NDArray[Any]) -> list[Sheet]:
    """Cut sheets down to ``rows``, which count through all of them."""
    kept = np.zeros(sum(map(len, sheets)), bool)
    kept[rows] = True
    masks = np.split(kept, np.cumsum([*map(len, sheets)])[:-1])
    return [_filtered(sheet, mask) for sheet, mask in zip(sheets, masks, strict=True) if mask.any()]


def _filtered(sheet: Sheet, mask: NDArray[Any]) -> Sheet:
    media, origins = sheet.media, sheet.origins
    if mask.all():
        return sheet
    if whole := media:
        recipe = [whole.recipe, hashlib.sha256(mask.tobytes()).hexdigest()]
        media = replace(whole, recipe=recipe, items=lambda: compress(whole.items(), mask))
    return replace(
        sheet,
        table=sheet.table.filter(mask) if sheet.table.num_columns else sheet.table,
        origins=list(compress(origins, mask)) if isinstance(origins, list) else origins[mask],
        media=media,
    )


def _media_keys(sheet: Sheet, cache: Cache) -> NDArray[Any]:
    recordings: dict[str, bytes] = {}

    def identity(item: Item) -> bytes:
        content = item.content
        if isinstance(content, np.ndarray):
            return f"{content.shape}{content.dtype}".encode() + content.tobytes()
        if not is_segment(item):
            return hashlib.sha256(item.open().read()).digest()
        if content.path not in recordings:  # It is hashed once for all its segments.
            recordings[content.path] = hashlib.sha256(content.read()).digest()
        return recordings[content.path] + repr(item.segment()).encode()

    def fill(entry: Path) -> None:
        found = cache.track(read_each(sheet, identity), len(sheet), f"Hashing {sheet.name}")
        content_keys(found).tofile(entry / "keys")

    assert sheet.media is not None
    key = digest(cache.content_key(sheet.media.files), sheet.media.recipe, "keys")
    return np.fromfile((cache.get(key) or cache.add(key, fill)) / "keys", "<u8")


def is_segment(item: Item) -> bool:
    return bool(item.start or item.seconds)


def standalone(item: Item) -> Item:
    if is_segment(item):
        return Item(codec_for("audio").cut_out(item))
    return Item(item.content.read()) if isinstance(item.content, File) else item
