"""This module records GPU work as CUDA graphs, and replays it.

A small network's step is hundreds of short kernels, and launching them from Python takes several
times as long as running them. A graph launches them all at once, on fixed addresses. Its results
and random draws match those of eager calls, so it doesn't matter when replaying begins.
"""

import gc
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor

from trainables.garbage import gc_paused

_EAGER_CALLS = 16
"""A call is recorded once it has been made this often, as recording costs about what as many
replays save."""
_MAX_RECORDINGS = 512


class Graphs:
    """This caches a process's recordings from job to job, because a job may be very short."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget all recordings, as a new process would have none."""
        self.enabled = True
        self.kept: dict[Hashable, Any] = {}
        self._calls: Counter[Hashable] = Counter()

    def get_or_record[T](self, key: Hashable, record: Callable[[], T]) -> T | None:
        """Return the recording for ``key``, or None. Record it once it recurs, if there is room."""
        if self.enabled and key not in self.kept:
            self._calls[key] += 1
            is_due = self._calls[key] == _EAGER_CALLS
            if is_due and len(self.kept) < _MAX_RECORDINGS and _has_room():
                with _side_stream():
                    self.kept[key] = record()
        return self.kept.get(key)

    def disable(self) -> bool:
        """Free the recordings and make no more. Do nothing and return False if there are none."""
        if not self.kept:
            return False
        self.enabled = False
        self.kept.clear()
        gc.collect()
        return True


GRAPHS = Graphs()


def replayed[T](function: Callable[..., T], *arguments: Any) -> T:
    """Call ``function`` through a graph. It must not change its inputs, need gradients or sync."""
    tensors = [each for each in arguments if isinstance(each, Tensor)]
    if not tensors[0].is_cuda or tensors[0].requires_grad:
        return function(*arguments)

    def record() -> tuple[torch.cuda.CUDAGraph, list[Tensor], Any]:
        graph = torch.cuda.CUDAGraph()
        static = [each.clone() if isinstance(each, Tensor) else each for each in arguments]
        function(*static)
        with captured(graph):
            outputs = function(*static)
        return graph, [each for each in static if isinstance(each, Tensor)], outputs

    signature = (
        (each.shape, each.dtype) if isinstance(each, Tensor) else each for each in arguments
    )
    if not (found := GRAPHS.get_or_record((function, *signature), record)):
        return function(*arguments)
    graph, inputs, outputs = found
    copy_all(inputs, tensors)
    graph.replay()
    return cloned(outputs)


def cloned(outputs: Any) -> Any:
    """Clone a tensor or a tuple of them, so that the next replay can't overwrite them."""
    return outputs.clone() if isinstance(outputs, Tensor) else tuple(map(cloned, outputs))


def copy_all(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """Copy each source into its target, with one kernel for each dtype."""
    pairs = defaultdict(list)
    for target, source in zip(targets, sources, strict=True):
        pairs[target.dtype].append((target, source))
    for group in pairs.values():
        torch._foreach_copy_([target for target, _ in group], [source for _, source in group])


@contextmanager
def captured(graph: torch.cuda.CUDAGraph, pool: Any = None) -> Iterator[None]:
    """Capture into ``graph``. Make the same calls once first, as libraries initialise lazily.

    Unlike ``torch.cuda.graph``, this keeps the allocator's cache, which is slow to refill.
    """
    with gc_paused():  # Destroying an old graph would invalidate the capture.
        graph.capture_begin(pool)
        try:
            yield
        finally:
            graph.capture_end()


def free_memory() -> float:
    """Return the bytes that this worker can still take, within its fraction of the GPU."""
    free, total = torch.cuda.mem_get_info()
    return min(
        free, total * torch.cuda.get_per_process_memory_fraction() - torch.cuda.memory_reserved()
    )


def _has_room() -> bool:
    """Return whether graphs fit in memory. A network that fills the GPU keeps it busy anyway."""
    return torch.cuda.memory_reserved() < free_memory()


@cache
def _stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


@contextmanager
def _side_stream() -> Iterator[None]:
    """Run on a side stream that can be captured, and restore the random state afterwards."""
    torch.cuda.synchronize()
    with torch.random.fork_rng([torch.cuda.current_device()]), torch.cuda.stream(_stream()):
        yield
    torch.cuda.synchronize()
