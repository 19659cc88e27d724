"""Shares a CPU's cores out among batches, rather than within each operation.

A small network's operations are too short to split. PyTorch's threads spin while they wait for
each other after every one, so a core that is busy with other work slows them all manyfold.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch

from trainables.process import configured_torch

_MOST_AT_ONCE = 8
"""Beyond that they would queue for Python's lock, so each takes several cores instead."""
_settings = threading.Lock()
"""PyTorch's are the whole process's, and a server calls from several threads."""


def for_each[T](work: Callable[[T], None], batches: Sequence[T]) -> None:
    with _settings:
        cores = torch.get_num_threads()
        at_once = min(cores, len(batches), _MOST_AT_ONCE)
        with configured_torch(cores // at_once), ThreadPoolExecutor(at_once) as pool:
            list((pool.map if at_once > 1 else map)(work, batches))
