"""Decodes the items of a sheet that no shard holds yet, here or on a cluster's workers."""

import json
import os
import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainables.data.cache import Cache, digest
from trainables.data.decoding import codec_for, read_each, refuse_unreadable
from trainables.data.files import are_listed
from trainables.data.pieces import Piece, Problems, listed_pieces, loaded_pieces
from trainables.data.settings import DataSettings
from trainables.data.shards import Layout, Shards, require_room
from trainables.data.sheet import Sheet
from trainables.remote import overlapped
from trainables.storage import StoragePath

FEW_ITEMS = 2048
"""Up to this many items are decoded before workers would have started."""
_FEW_PIECES, _SAMPLED = 5, 48
Workers = Callable[[Shards, Iterator[Piece], int, str], None]
"""This has other machines add pieces to the shards, given their most items and a title."""


@dataclass(frozen=True)
class Sharing:
    """Sweeps that share a storage keep their shards in ``root``. Only a cluster adds to them."""

    root: StoragePath
    workers: Workers | None = None


def family_of(sheet: Sheet) -> str:
    """Name the shards that may hold a sheet's items, even after its files are added or removed."""
    assert sheet.media is not None
    if "://" in sheet.name or not are_listed(files := sheet.media.files):
        return digest(sheet.name)
    # A submitted manifest has a new path with each edit, so its remote files say where it belongs.
    return digest(os.path.commonpath([file.path.rpartition("/")[0] for file in files]))


class Sharder:
    def __init__(self, sheet: Sheet, cache: Cache, target: Sharing, folder: str) -> None:
        assert sheet.media is not None
        self._sheet, self._media, self._codec = sheet, sheet.media, codec_for(sheet.media.kind)
        self._cache, self._target, self._folder = cache, target, folder
        self._ids = np.zeros(len(sheet), np.uint64)
        """An item that has to be read to be known has 0 here until it is."""
        self._listed: list[Piece] = []
        if self._media.places is not None and are_listed(self._media.files):
            self._listed = list(listed_pieces(self._media))
            random.Random().shuffle(self._listed)  # Two sweeps at once then divide the work.
            for piece in self._listed:
                self._ids[piece.rows] = piece.ids

    def layout(self, form: dict[str, Any] | None, settings: DataSettings) -> Layout:
        """Decode to ``form``, or else to the form that suits all the items.

        That is guessed from a sample, so each item is read once unless the guess proves wrong.
        """
        if form:
            return self._decode(form)
        seen = self._sample(self._codec.inspect) or read_each(self._sheet, self._codec.inspect)
        layout = self._decode(guess := self._codec.choose_format(seen, settings))
        texts = layout.rows["inspected"].to_pylist()
        parsed = {text: json.loads(text) for text in set(texts)}
        parsed = {text: tuple(v) if isinstance(v, list) else v for text, v in parsed.items()}
        form = self._codec.choose_format(map(parsed.get, texts), settings)
        return layout if form == guess else self._decode(form)

    def _decode(self, form: dict[str, Any]) -> Layout:
        folder, kind = f"{self._folder}/{digest(form)}", self._media.kind
        shards = Shards(self._target.root, folder, kind, form)
        index, title = shards.index(), f"Decoding {self._sheet.name}"
        if (count := self._count_missing(index)) > FEW_ITEMS:
            title += self._forecast(form)
            if self._target.workers:
                # Unlisted items all count as missing until they are read, and few may be.
                first = list(islice(pieces := self._missing(index, {}), _FEW_PIECES))
                if len(first) == _FEW_PIECES or sum(map(len, first)) > FEW_ITEMS:
                    self._target.workers(shards, chain(first, pieces), count, title)
                else:
                    for piece in first:
                        shards.add(piece)
                index = shards.index()
        # Whatever the workers couldn't read is tried here, which also finds the reasons.
        if count := self._count_missing(index):
            for _ in self._cache.track(self._add_here(shards, index), count, title):
                pass
            index = shards.index()
        if self._count_missing(index):
            raise OSError(f"lost shards in {shards.root / folder} while it was decoded")
        return Layout(folder, kind, form, index.take(pc.index_in(self._ids, index["id"])))

    def _add_here(self, shards: Shards, index: pa.Table) -> Iterator[int]:
        problems = Problems()
        for piece in self._missing(index, problems):
            problems |= shards.add(piece)
            yield from piece.rows
        refuse_unreadable(self._sheet, problems)

    def _missing(self, index: pa.Table, problems: Problems) -> Iterator[Piece]:
        stored = np.sort(index["id"].to_numpy())
        for piece in self._listed or loaded_pieces(self._media, problems):
            self._ids[piece.rows] = piece.ids
            if rest := piece.only(_absent(piece.ids, stored)):
                yield rest

    def _count_missing(self, index: pa.Table) -> int:
        return int(_absent(self._ids, np.sort(index["id"].to_numpy())).sum())

    def _forecast(self, form: dict[str, Any]) -> str:
        """Say how large the decoded sheet will be, and refuse one that plainly has no room."""
        sizes = self._sample(lambda item: self._codec.decode(item, form).nbytes)
        size = len(self._sheet) * sum(sizes) / max(len(sizes), 1)
        require_room(self._cache.root, 0.7 * size)
        return f" to about {size / 1e9:,.1f} GB" * (size >= 1e8)

    def _sample(self, read: Callable[[Any], Any]) -> list[Any]:
        """Read items from all over a list of files, or from the start of one that holds them."""

        def attempt(item: Any) -> Any:
            with suppress(Exception):  # Decoding reports it, with all the rest.
                return read(item)
            return None

        step = 1 if self._media.places is None else max(len(self._sheet) // _SAMPLED, 1)
        items = islice(self._media.items(), 0, step * _SAMPLED, step)
        found = (overlapped if self._listed else map)(attempt, items)
        return [each for each in found if each is not None]


def _absent(ids: NDArray[Any], ascending: NDArray[Any]) -> NDArray[Any]:
    return np.searchsorted(ascending, ids) == np.searchsorted(ascending, ids, "right")
