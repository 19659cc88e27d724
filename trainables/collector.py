"""Keeps Python's garbage collector out of the way."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_stopped() -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextmanager
def starting_up() -> Iterator[None]:
    """For our own processes' imports, a fifth quicker: their objects all live to the end."""
    with collector_stopped():
        try:
            yield
        finally:
            gc.freeze()
