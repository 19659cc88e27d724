"""Heavy imports, a fifth quicker."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """For our own processes' start-up, whose millions of objects all live to the end."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
