"""Shares out the machine: how many workers, with what each, and how large a pack."""

import math
from dataclasses import dataclass

from sweeps.prepared import Prepared
from trainables.errors import InputError
from trainables.models import parse_model

_ROUNDS = 4
"""A worker trains at least this many packs in turn, so the sampler can learn between them."""


@dataclass(frozen=True)
class Allotment:
    workers: int
    cpus: int
    gpus: float
    """Both of one worker."""
    pack: int

    def __str__(self) -> str:
        each = f"{self.gpus:g} GPU" if self.gpus else f"{self.cpus} core{'s' * (self.cpus > 1)}"
        return f"{self.workers} worker{'s' * (self.workers > 1)} with {each}, packs of {self.pack}"


def allot(prepared: Prepared, cpus: int, gpus: int) -> Allotment:
    spec = prepared.spec
    asked, trials = spec.resources, prepared.budgets[spec.method]
    reruns = spec.search.confirm.seeds if spec.search.confirm else 1
    share = min(gpus, 1) if asked.gpus_per_worker == "auto" else asked.gpus_per_worker
    room = min(cpus, gpus * math.floor(1 / share + 1e-9)) if share else cpus
    workers = (
        max(1, min(room, max(sum(prepared.budgets.values()), reruns)))
        if asked.workers == "auto"
        else asked.workers
    )
    if workers > room:
        raise InputError(
            f"resources: asks for {workers} worker(s), each with a core and {share:g} GPU, but "
            f"{cpus} core(s) and {gpus} GPU(s) are available."
        )
    pack = asked.pack
    if pack == "auto":
        models = map(parse_model, prepared.spaces[spec.method].models())
        limit = min(model.pack_limit(prepared.dataset.input_shape, bool(share)) for model in models)
        # A pack tries one value of each pack-wide parameter, so searching them takes more packs.
        packs = max(_ROUNDS * workers, 16 * bool(prepared.spaces[spec.method].pack_wide()))
        pack = min(limit, math.ceil(trials / packs))
    return Allotment(workers, min(cpus // workers, 4 if share else cpus), share, pack)
