"""Reads a sheet's images or clips one by one, and names those that can't be read."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from importlib import import_module
from itertools import islice
from statistics import median
from typing import Any

import pyarrow as pa
from threadpoolctl import ThreadpoolController

from trainables.data.media import Item
from trainables.data.pieces import Problems, cause_of
from trainables.data.sheet import Sheet
from trainables.errors import MAX_LISTED, several
from trainables.remote import overlapped

_ITEMS_AT_ONCE, _MAX_THREADS = 64, 8
_SLOW_SECONDS = 1e-3
"""An item that is read faster than this mostly holds the GIL, so threads wouldn't help."""


def codec_for(kind: str) -> Any:
    """Import the decoder on demand, because an image model needs no audio libraries."""
    return import_module("trainables.data.images" if kind == "image" else "trainables.data.audio")


def read_each(sheet: Sheet, read: Callable[[Item], Any]) -> Iterator[Any]:
    """Yield ``read(item)`` in row order. After a failure the rest are only tried, so that one
    error can name them all."""
    assert sheet.media is not None
    problems, items = Problems(), sheet.media.items()
    if sheet.media.places is not None and sheet.media.files[0].is_remote:
        results = overlapped(lambda item: _attempt(read, item)[0], items)
    else:
        results = attempts(items, read)
    for row, result in enumerate(results):
        if isinstance(result, Exception):
            problems[row] = cause_of(result)
        elif not problems:
            yield result
    refuse_unreadable(sheet, problems)


def refuse_unreadable(sheet: Sheet, problems: Mapping[int, str]) -> None:
    noun = "image" if sheet.kind == "image" else "clip"
    if rows := sorted(problems)[:MAX_LISTED]:
        lines = [f"{sheet.locate(row)}: the {noun} can't be read: {problems[row]}" for row in rows]
        raise several(lines, len(problems), f"unreadable {noun}s")


def _attempt[T](read: Callable[[T], Any], item: T) -> tuple[Any, float]:
    started = time.perf_counter()
    try:
        result = read(item)
    except Exception as error:  # Decoders raise many types of error for a damaged file.
        result = error
    return result, time.perf_counter() - started


def attempts[T](given: Iterable[T], read: Callable[[T], Any]) -> Iterator[Any]:
    """Yield each item's result or error, using threads if the items prove slow."""
    items, attempt, are_slow = iter(given), partial(_attempt, read), False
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
