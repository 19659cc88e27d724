"""Hands freed memory back to the system."""

import ctypes
import sys

import pyarrow as pa


def release_freed_memory() -> None:
    """Arrow's allocator and glibc's each keep freed memory, which the other can't use."""
    pa.default_memory_pool().release_unused()
    # The same method of Arrow's system pool acts on the default pool, so glibc is called directly.
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
