"""Chooses the number of workers, the cores and GPUs of each, and the size of a pack."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sweeps.spec.preparing import Prepared
from trainables.errors import InputError
from trainables.models import parse_model

_MIN_ROUNDS = 4
"""A worker trains at least this many packs in turn, so the sampler can learn between them."""
_CORES_PER_GPU = 4


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int
    name: str = ""


@dataclass(frozen=True)
class Allocation:
    workers: int
    cpus: int
    gpus: float
    """``cpus`` and ``gpus`` are those of one worker."""
    max_workers: int
    """The sweep could use up to this many workers."""
    largest_pack: int
    trials_at_once: float
    """All workers' packs together should hold this many. It is 0 if the spec fixes their size."""
    is_chosen: bool = False
    """Whether the spec gives the number of workers."""

    def worth_adding(self, workers: int, unstarted: int | None = None) -> int:
        """Count the further workers for which new nodes pay, given the trials yet to start.

        A GPU trains a pack as fast as one trial.
        """
        trials_each = 1 if self.is_chosen else self.largest_pack if self.gpus else _MIN_ROUNDS
        more = math.ceil(self.max_workers / trials_each) - workers
        if unstarted is not None:
            more = min(more, unstarted // trials_each)
        return max(more, int(not workers))

    @property
    def pack(self) -> int:
        if not self.trials_at_once:
            return self.largest_pack
        return min(self.largest_pack, math.ceil(self.trials_at_once / max(self.workers, 1)))

    def workers_that_fit(self, nodes: Sequence[Node]) -> int:
        return sum(room_on(node, self.cpus, self.gpus) for node in nodes)

    def __str__(self) -> str:
        each = f"{self.gpus:g} GPU" if self.gpus else f"{self.cpus} core{'s' * (self.cpus > 1)}"
        return f"{self.workers} worker{'s' * (self.workers > 1)} with {each}, packs of {self.pack}"


def room_on(node: Node, cpus: int, gpus: float) -> int:
    by_cores = node.cpus // cpus
    return min(by_cores, node.gpus * math.floor(1 / gpus + 1e-9)) if gpus else by_cores


def allocate(prepared: Prepared, nodes: Sequence[Node], shared: bool = False) -> Allocation:
    """Divide nodes into workers. CPU workers get the spare cores, except on a shared cluster."""
    spec, nodes = prepared.spec, [node for node in nodes if node.cpus]
    asked, trials = spec.resources, prepared.first_budget(spec.method)
    first_round = sum(map(prepared.first_budget, prepared.spaces))
    cpus, gpus = sum(node.cpus for node in nodes), sum(node.gpus for node in nodes)
    confirm = spec.search.confirm
    reruns = max(confirm.seeds, confirm.folds or 0) if confirm else 1
    gpus_each = min(gpus, 1) if asked.gpus_per_worker == "auto" else asked.gpus_per_worker
    rooms = [(node, room) for node in nodes if (room := room_on(node, 1, gpus_each))]
    room = sum(room for _, room in rooms)
    is_auto = asked.workers == "auto"
    most = max(first_round, reruns) if is_auto else asked.workers
    workers = max(1, min(room, most)) if is_auto else most
    if workers > room:
        raise InputError(
            f"resources: asks for {workers} worker(s), each with a core and {gpus_each:g} GPU, but "
            f"{cpus} core(s) and {gpus} GPU(s) are available."
        )
    if gpus_each:
        cores = min(_CORES_PER_GPU, *(node.cpus // min(room, workers) for node, room in rooms))
    else:
        cores = 1 if shared else cpus // workers
    allocation = Allocation(workers, cores, gpus_each, most, asked.pack, 0, not is_auto)
    if asked.pack != "auto":
        return allocation
    space = prepared.spaces[spec.method]
    models = map(parse_model, space.models())
    limit = min(model.pack_limit(prepared.dataset.input_shape, bool(gpus_each)) for model in models)
    if space.pack_wide():  # a pack tries one value of each, so searching them takes more packs
        limit = min(limit, math.ceil(trials / 16))
    # A search that may grow has its rounds for the sampler to learn between.
    at_once = first_round if trials < prepared.budgets[spec.method] else trials / _MIN_ROUNDS
    return replace(allocation, largest_pack=limit, trials_at_once=at_once)
