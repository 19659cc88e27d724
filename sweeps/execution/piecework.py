"""Does the work that comes before a sweep's trials in pieces, on Ray workers that come and go."""

import math
import time
from collections.abc import Callable, Iterator, Sized
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from typing import Any

import ray
from ray.exceptions import RayActorError, RayTaskError

from dashboards.live import View
from sweeps.execution.capacity import Capacity
from trainables.errors import InputError

_LOST_WORKERS = 5
"""The work fails after this many workers are lost in a row, beyond one for each worker."""


@dataclass(frozen=True)
class Piecework[P: Sized, R]:
    title: str
    pieces: Iterator[P]
    total: int
    """The pieces have at most this many items in all."""
    start: Callable[[ExitStack], Callable[[P], R]]
    """Each worker calls this once, for the function that does a piece."""
    keep: Callable[[P, R], None] | None = None
    """The driver calls this with each piece and its result."""


class _Worker:
    def start(self, start: Callable[[ExitStack], Callable[[Any], Any]]) -> None:
        self._stack = ExitStack()
        self._work = start(self._stack)

    def work(self, piece: Any) -> Any:
        return self._work(piece)


def do_on_workers[P: Sized, R](
    work: Piecework[P, R], capacity: Capacity, tick: Callable[[], bool], view: View
) -> bool:
    """Do every piece, and return False if ``tick`` stopped that.

    Each worker has one piece at a time, and a lost worker's piece goes to another.
    """
    allocation, start, done, losses = capacity.allocation, ray.put(work.start), 0, 0
    remote: Any = ray.remote(num_cpus=allocation.cpus, num_gpus=allocation.gpus)(_Worker)
    waiting = list(islice(work.pieces, 1))
    # Each call has its worker and its piece. A worker that is starting has no piece.
    busy: dict[Any, tuple[Any, P | None]] = {}
    try:
        while (begun := [len(piece) for _, piece in busy.values() if piece]) or waiting:
            if not tick():
                return False
            view.advance(work.title, done, work.total)
            left = work.total - done - sum(begun)
            wanted = len(begun) + (math.ceil(left / len(waiting[0])) if waiting else 0)
            capacity.refresh(wanted)
            while len(busy) < min(capacity.workers, wanted):
                worker = remote.remote()
                busy[worker.start.remote(start)] = worker, None
            for call in _ready(list(busy)):
                worker, piece = busy.pop(call)
                try:
                    result = ray.get(call)
                except (RayActorError, ray.exceptions.OutOfMemoryError) as error:
                    cause, losses = str(error).strip().splitlines()[-1][:300], losses + 1
                    if losses > _LOST_WORKERS + capacity.workers:
                        raise OSError(f"{work.title} lost every worker: {cause}") from None
                    view.warn(f"A worker was lost, and another takes over its inputs. {cause}")
                    waiting += [piece] if piece else []
                    continue
                except RayTaskError as error:
                    if isinstance(error.cause, InputError):
                        raise error.cause from None
                    raise OSError(f"{work.title} failed: {error.cause!r}") from error
                if piece and work.keep:
                    work.keep(piece, result)
                if piece:
                    done, losses = done + len(piece), 0
                if len(busy) < capacity.workers and waiting:
                    piece = waiting.pop()
                    busy[worker.work.remote(piece)] = worker, piece
                    waiting += () if waiting else islice(work.pieces, 1)
                else:
                    ray.kill(worker)
    finally:
        for worker, _ in busy.values():
            ray.kill(worker)
    view.advance(work.title, work.total, work.total)
    return True


def _ready(calls: list[Any]) -> Iterator[Any]:
    if calls:
        yield from ray.wait(calls, timeout=0.2)[0]
    else:
        time.sleep(0.2)
