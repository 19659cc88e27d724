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
from trainables.data.decoding import codec_for, read_each, refuse_unreadable
from trainables.data.files import File
from trainables.data.media import Item
from trainables.data.pieces import Problems, loaded_pieces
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
    media = sheet.media
    assert media is not None
    keys, problems = np.zeros(len(sheet), "<u8"), Problems()

    def hashed() -> Iterator[int]:
        for piece in loaded_pieces(media, problems):
            keys[piece.rows] = piece.ids
            yield from piece.rows
        refuse_unreadable(sheet, problems)

    def fill(entry: Path) -> None:
        for _ in cache.track(hashed(), len(sheet), f"Hashing {sheet.name}"):
            pass
        keys.tofile(entry / "keys")

    key = digest(cache.files_key(media.files), media.recipe, "keys")
    return np.fromfile((cache.get(key) or cache.add(key, fill)) / "keys", "<u8")


def standalone(item: Item) -> Item:
    if item.is_segment:
        return Item(codec_for("audio").cut_out(item))
    return Item(item.content.read()) if isinstance(item.content, File) else item
