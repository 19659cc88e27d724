"""Cuts a sheet's images or clips into pieces of bounded size, and says which item is which.

An item's key is a hash of its content. Its id is what it is decoded under: the key, or for a file
in an object store a hash of what a listing gives, which is known without reading the file.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress, groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainables.data.files import File
from trainables.data.media import Item, Media
from trainables.remote import overlapped

_PIECE_ITEMS, _PIECE_BYTES = 512, 1 << 25
Problems = dict[int, str]
"""This says, by row, why items can't be read."""


@dataclass(frozen=True)
class Piece:
    rows: NDArray[Any]
    ids: NDArray[Any]
    items: Sequence[Item]

    def __len__(self) -> int:
        return len(self.rows)

    def only(self, mask: NDArray[Any]) -> "Piece":
        return Piece(self.rows[mask], self.ids[mask], list(compress(self.items, mask)))


def short_hash(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "little")


def cause_of(error: Exception) -> str:
    return str(error) or repr(error)


def listed_pieces(media: Media) -> Iterator[Piece]:
    """Yield files in an object store with their ids, without reading any."""
    for rows, items in _batches(media):
        ids = [short_hash(repr([item.content.stamp(), item.segment()]).encode()) for item in items]
        yield Piece(np.array(rows), np.array(ids, np.uint64), items)


def loaded_pieces(media: Media, problems: Problems) -> Iterator[Piece]:
    """Yield items that hold their content, with their keys as ids. Failures go to ``problems``."""
    for rows, items in _batches(media):
        found = {}
        for row, result in zip(rows, loaded(items), strict=True):
            if isinstance(result, Exception):
                problems[row] = cause_of(result)
            else:
                found[row] = result
        keys = np.array([key for _, key in found.values()], np.uint64)
        yield Piece(np.array(list(found), np.int64), keys, [item for item, _ in found.values()])


def loaded(items: Sequence[Item]) -> Iterator[tuple[Item, int] | Exception]:
    """Yield each item with its content in memory and its key, or else the error of reading it."""
    together = [list(group) for _, group in groupby(items, _source)]
    is_remote = any(isinstance(item.content, File) and item.content.is_remote for item in items)
    return chain.from_iterable((overlapped if is_remote else map)(_load, together))


def _load(items: list[Item]) -> Sequence[tuple[Item, int] | Exception]:
    """Read and hash one source, once for all its segments."""
    content = items[0].content
    if isinstance(content, np.ndarray):
        key = short_hash(f"{content.shape}{content.dtype}".encode() + content.tobytes())
        return [(item, key) for item in items]
    try:
        content = content.read() if isinstance(content, File) else items[0].open().getvalue()
    except (OSError, ValueError) as error:
        return [error] * len(items)
    whole = hashlib.sha256(content).digest()
    return [
        (
            replace(item, content=content),
            short_hash(whole + repr(item.segment()).encode() if item.is_segment else whole),
        )
        for item in items
    ]


def _source(item: Item) -> object:
    return item.content.path if isinstance(item.content, File) else id(item.content)


def _batches(media: Media) -> Iterator[tuple[list[int], list[Item]]]:
    """Yield rows with their items. The segments of one recording stay together."""
    sources: Iterable[list[tuple[int, Item]]] = ([each] for each in enumerate(media.items()))
    if media.places is not None:
        by_file = defaultdict(list)
        for row, item in enumerate(media.items()):
            by_file[_source(item)].append((row, item))
        sources = by_file.values()
    rows, items, size = list[int](), list[Item](), 0
    for source in sources:
        rows += (row for row, _ in source)
        items += (item for _, item in source)
        size += _size(items[-1].content)
        if len(rows) >= _PIECE_ITEMS or size >= _PIECE_BYTES:
            yield rows, items
            rows, items, size = [], [], 0
    if rows:
        yield rows, items


def _size(content: Any) -> int:
    if isinstance(content, File):
        return int(content.info.size)
    return 0 if content is None else memoryview(content).nbytes
