"""Connects to object stores, and overlaps the round trips of many requests to one."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any
from urllib.parse import parse_qs, urlsplit

import pyarrow.fs

REQUESTS_AT_ONCE = 24
"""Arrow's S3 client has 25 connections, and one is left for the lease."""
_GCS_OPTIONS = {"retry_limit_seconds": "10"}  # It would otherwise retry for 15 minutes.
# S3's allow_delayed_open would save two requests a write, but concurrent writes then go wrong.
_OPTIONS = {"gs": _GCS_OPTIONS, "gcs": _GCS_OPTIONS}


def open_uri(uri: str) -> tuple[Any, str]:
    """Return a URI's file system and its path there. The URI's own options win over ours."""
    parts = urlsplit(uri)
    for name, value in _OPTIONS.get(parts.scheme, {}).items():
        if name not in parse_qs(parts.query):
            uri += f"{'&' if '?' in uri else '?'}{name}={value}"
    return pyarrow.fs.FileSystem.from_uri(uri)


def overlapped[T, R](
    work: Callable[[T], R], items: Iterable[T], at_once: int = REQUESTS_AT_ONCE
) -> Iterator[R]:
    """Yield ``work(item)`` in order, from threads that run only a little ahead of the caller.

    When this ends or raises, no thread is still at work.
    """
    pool, started = ThreadPoolExecutor(at_once), deque[Future[R]]()
    try:
        for item in items:
            started.append(pool.submit(work, item))
            if len(started) >= 2 * at_once:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
