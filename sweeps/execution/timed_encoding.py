"""Keeps encoding within a time limit, by using only as much of the pool as there is time for."""

import time

from dashboards.live import View
from sweeps.execution.embedded_ray import has_cluster
from sweeps.spec.encoded import fill, store_of
from sweeps.spec.encoders import encoder_use
from sweeps.spec.preparing import Prepared, open_cache, pinned
from sweeps.spec.schema import Spec

_FRACTION_OF_LIMIT = 0.45
_SMALLEST_POOL = 64
_WORTH_WORKERS = 60.0
"""Fewer seconds of encoding than this are done at once, since a worker takes long to start."""


def with_affordable_pool(spec: Spec, view: View, started: float) -> Spec:
    """Encode the labelled inputs here, and set ``model.max_unlabeled`` by how long they took.

    A cluster's pace can't be told from its head's, and a spec's own ``max_unlabeled`` stands.
    """
    use, limit = encoder_use(spec), spec.search.time_limit
    if not (use and limit) or "max_unlabeled" in spec.model or has_cluster():
        return spec
    with pinned(spec, view.is_quiet) as whole:
        if len(whole.encoders) != 1 or not (missing := _missing(whole)):
            return spec
    if (pool := len(whole.dataset.unlabeled)) <= _SMALLEST_POOL:
        return spec

    def bounded(count: int) -> Spec:
        return spec.model_copy(update={"model": spec.model | {"max_unlabeled": count}})

    def encode(count: int) -> tuple[int, float]:
        with pinned(bounded(min(count, use.max_unlabeled)), quiet=True) as prepared:
            store = store_of(prepared, *prepared.encoders)
            return store.missing()[0], fill(store, open_cache(view.is_quiet))

    # A smaller pool is part of any larger one, so none of this work is wasted.
    count = max(pool - missing, 0) + _SMALLEST_POOL
    encoded, seconds = encode(count)
    if not encoded or not (missing := missing - encoded):
        return spec
    pace = seconds / encoded
    affordable = int((started + _FRACTION_OF_LIMIT * limit - time.monotonic()) / pace)
    if affordable >= missing or count + affordable >= pool:
        if missing * pace < _WORTH_WORKERS:
            encode(use.max_unlabeled)
        return spec
    count += max(affordable, 0)
    view.say(f"The time limit allows for encoding {count:,} of the {pool:,} unlabelled inputs")
    if 0 < affordable * pace < _WORTH_WORKERS:
        encode(count)
    return bounded(count)


def _missing(prepared: Prepared) -> int:
    return store_of(prepared, *prepared.encoders).missing()[0]
