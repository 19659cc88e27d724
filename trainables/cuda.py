"""Records work as CUDA graphs.

A small network's step is hundreds of short kernels, and launching them from Python takes several
times as long as running them. A graph launches them all at once, on fixed addresses. Its results
and random draws are those of the plain calls, so it doesn't matter when replaying begins.
"""

import gc
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor

from trainables.garbage import gc_paused

T = TypeVar("T")
_PLAIN_CALLS = 16
"""Recording costs about what this many replays save, so it waits until as many have been missed."""
_MOST_RECORDINGS = 512


class Graphs:
    """A process's recordings. They are kept from job to job, for a job may be over in moments."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget all recordings, as a new process would have none."""
        self.enabled = True
        self.kept: dict[Hashable, Any] = {}
        self._asked: Counter[Hashable] = Counter()

    def get_or_record(self, key: Hashable, record: Callable[[], T]) -> T | None:
        """What ``record`` made for this key, once the key has recurred and if there is room."""
        if self.enabled and key not in self.kept:
            self._asked[key] += 1
            if (
                self._asked[key] == _PLAIN_CALLS
                and len(self.kept) < _MOST_RECORDINGS
                and _has_room()
            ):
                with _aside():
                    self.kept[key] = record()
        return self.kept.get(key)

    def give_up(self) -> bool:
        """Free their memory for good. Returns whether there were any."""
        if not self.kept:
            return False
        self.enabled = False
        self.kept.clear()
        gc.collect()
        return True


GRAPHS = Graphs()


def replayed(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function that only reads its tensors, needs no gradient and never waits on the GPU."""
    given = [each for each in arguments if isinstance(each, Tensor)]
    if not given[0].is_cuda or given[0].requires_grad:
        return function(*arguments)

    def record() -> tuple[torch.cuda.CUDAGraph, list[Tensor], Any]:
        graph = torch.cuda.CUDAGraph()
        fixed = [each.clone() if isinstance(each, Tensor) else each for each in arguments]
        function(*fixed)
        with captured(graph):
            outputs = function(*fixed)
        return graph, [each for each in fixed if isinstance(each, Tensor)], outputs

    forms = ((each.shape, each.dtype) if isinstance(each, Tensor) else each for each in arguments)
    if not (found := GRAPHS.get_or_record((function, *forms), record)):
        return function(*arguments)
    graph, inputs, outputs = found
    copy_all(inputs, given)
    graph.replay()
    return cloned(outputs)


def cloned(outputs: Any) -> Any:
    """A tensor or a tuple of them, safe from the next replay."""
    return outputs.clone() if isinstance(outputs, Tensor) else tuple(map(cloned, outputs))


def copy_all(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """With one kernel for each type."""
    pairs = defaultdict(list)
    for target, source in zip(targets, sources, strict=True):
        pairs[target.dtype].append((target, source))
    for group in pairs.values():
        torch._foreach_copy_([target for target, _ in group], [source for _, source in group])


@contextmanager
def captured(graph: torch.cuda.CUDAGraph, pool: Any = None) -> Iterator[None]:
    """Libraries set themselves up on first use, so make the same calls once before this.

    Unlike ``torch.cuda.graph``, it keeps the allocator's cache, which is slow to refill.
    """
    with gc_paused():  # destroying an old graph would spoil the capture
        graph.capture_begin(pool)
        try:
            yield
        finally:
            graph.capture_end()


def _has_room() -> bool:
    """Graphs need memory of their own. A network that fills the GPU keeps it busy without them."""
    (free, total), held = torch.cuda.mem_get_info(), torch.cuda.memory_reserved()
    return held < min(free, total * torch.cuda.get_per_process_memory_fraction() - held)


@cache
def _stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


@contextmanager
def _aside() -> Iterator[None]:
    """On a stream that can be recorded, leaving the generator as it was."""
    torch.cuda.synchronize()
    with torch.random.fork_rng([torch.cuda.current_device()]), torch.cuda.stream(_stream()):
        yield
    torch.cuda.synchronize()
