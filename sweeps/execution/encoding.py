"""Encodes a sweep's inputs before its trials start, on Ray workers that come and go."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain
from typing import Any

import ray
from ray.exceptions import RayActorError, RayTaskError

from dashboards.live import View
from sweeps.environment import cache_folder
from sweeps.execution.capacity import Capacity
from trainables.data.bundles import unzipped
from trainables.encoders.store import EncodingStore, Outputs, Piece, Recipe
from trainables.errors import InputError

_LOST_WORKERS = 5
"""Encoding fails after this many workers are lost in a row, beyond one for each worker."""


class _Worker:
    def start(self, recipe: Recipe, files: bytes | None, threads: int, gpus: float) -> None:
        from trainables.process import configured_torch, worker_device

        self._stack = ExitStack()
        self._stack.enter_context(configured_torch(threads))
        with unzipped(files, cache_folder()):
            self._encoder = recipe.start(worker_device(gpus))

    def encode(self, items: list[Any]) -> Outputs:
        return self._encoder(items)


def encode_on_workers(
    store: EncodingStore,
    files: bytes | None,
    capacity: Capacity,
    tick: Callable[[], bool],
    view: View,
) -> bool:
    """Fill the store, and return False if ``tick`` stopped that. ``files`` hold the encoder.

    The driver reads the raw inputs and writes the store, so workers need neither the data nor the
    Hub. Each worker has one piece at a time, and a lost worker's piece goes to another.
    """
    total, pieces = store.missing()
    allocation, name, done, losses = capacity.allocation, store.recipe.source.name, 0, 0
    remote: Any = ray.remote(num_cpus=allocation.cpus, num_gpus=allocation.gpus)(_Worker)
    arguments = store.recipe, ray.put(files), allocation.cpus, allocation.gpus
    # Each call has its worker and its piece. A worker that is starting has no piece.
    busy: dict[Any, tuple[Any, Piece | None]] = {}
    try:
        while done < total and tick():
            view.advance(f"{store.action} with {name}", done, total)
            encoding = [len(piece.keys) for _, piece in busy.values() if piece]
            wanted = len(encoding) + math.ceil((total - done - sum(encoding)) / store.piece_size)
            capacity.refresh(wanted)
            while len(busy) < min(capacity.workers, wanted):
                worker = remote.remote()
                busy[worker.start.remote(*arguments)] = worker, None
            for call in _ready(list(busy)):
                worker, piece = busy.pop(call)
                try:
                    outputs = ray.get(call)
                except (RayActorError, ray.exceptions.OutOfMemoryError) as error:
                    cause, losses = str(error).strip().splitlines()[-1][:300], losses + 1
                    if losses > _LOST_WORKERS + capacity.workers:
                        raise OSError(f"No worker can encode: {cause}") from None
                    view.warn(f"A worker was lost, and another takes over its inputs. {cause}")
                    pieces = chain([piece] if piece else [], pieces)
                    continue
                except RayTaskError as error:
                    if isinstance(error.cause, InputError):
                        raise error.cause from None
                    raise OSError(f"{store.action} with {name} failed: {error.cause!r}") from error
                if piece:
                    store.add(piece.keys, outputs)
                    done, losses = done + len(piece.keys), 0
                if len(busy) < capacity.workers and (piece := next(pieces, None)):
                    busy[worker.encode.remote(piece.items)] = worker, piece
                else:
                    ray.kill(worker)
    finally:
        for worker, _ in busy.values():
            ray.kill(worker)
    view.advance(f"{store.action} with {name}", done, total)
    return done == total


def _ready(calls: list[Any]) -> Iterator[Any]:
    if calls:
        yield from ray.wait(calls, timeout=0.2)[0]
    else:
        time.sleep(0.2)
