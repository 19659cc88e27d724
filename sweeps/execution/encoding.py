"""Encodes a sweep's inputs on Ray workers before its trials start."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from dashboards.live import View
from sweeps.environment import cache_folder
from sweeps.execution.capacity import Capacity
from sweeps.execution.piecework import Piecework, do_on_workers
from trainables.data.bundles import unzipped
from trainables.encoders.store import EncodingStore, Outputs, Piece, Recipe


def encode_on_workers(
    store: EncodingStore,
    files: bytes | None,
    capacity: Capacity,
    tick: Callable[[], bool],
    view: View,
) -> bool:
    """Fill the store, and return False if ``tick`` stopped that. ``files`` hold the encoder.

    The driver reads the raw inputs and writes the store, so workers need neither the data nor the
    Hub.
    """
    (total, pieces), allocation = store.missing(), capacity.allocation
    work = Piecework(
        f"{store.action} with {store.recipe.source.name}",
        pieces,
        total,
        partial(_start, store.recipe, files, allocation.cpus, allocation.gpus),
        lambda piece, outputs: store.add(piece.keys, outputs),
    )
    return do_on_workers(work, capacity, tick, view)


def _start(
    recipe: Recipe, files: bytes | None, threads: int, gpus: float, stack: ExitStack
) -> Callable[[Piece], Outputs]:
    from trainables.process import configured_torch, worker_device

    stack.enter_context(configured_torch(threads))
    with unzipped(files, cache_folder()):
        encode = recipe.start(worker_device(gpus))
    return lambda piece: encode(piece.items)
