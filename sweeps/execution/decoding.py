"""Has a cluster's workers decode a sweep's images or clips into its storage."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from dashboards.live import View
from sweeps.execution.embedded_ray import has_cluster, ray_session
from sweeps.interrupts import Interrupts
from sweeps.spec.schema import Spec
from trainables.data.pieces import Piece
from trainables.data.sharding import Workers
from trainables.data.shards import Shards

_ITEMS_A_WORKER = 1000
"""With fewer than this, a worker would take longer to start than to decode."""


@contextmanager
def decoding_workers(spec: Spec, view: View) -> Iterator[Workers | None]:
    """Yield None unless there is a cluster. Ray is joined at first need, and left on exit."""

    def decode(shards: Shards, pieces: Iterator[Piece], total: int, title: str) -> None:
        with Interrupts() as interrupts, view:
            stack.enter_context(ray_session())
            interrupts.claim()

            from sweeps.execution.capacity import CoreCapacity
            from sweeps.execution.piecework import Piecework, do_on_workers

            work = Piecework(title, pieces, total, partial(_start, shards))
            most = math.ceil(total / _ITEMS_A_WORKER)
            with closing(CoreCapacity(str(spec.id), most, view)) as capacity:
                do_on_workers(work, capacity, lambda: not interrupts.requested, view)
        if interrupts.requested:
            view.say("Stopped. What is decoded is kept, and the same command goes on from there.")
            raise KeyboardInterrupt

    with ExitStack() as stack:
        yield decode if has_cluster() else None


def _start(shards: Shards, _: ExitStack) -> Callable[[Piece], None]:
    shards.root.trust()

    def decode(piece: Piece) -> None:
        if not shards.has(piece):  # Another sweep may be decoding the same data.
            shards.add(piece)

    return decode
