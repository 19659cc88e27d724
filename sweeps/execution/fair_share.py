"""Divides a cluster among the sweeps on it. Each driver works out the same answer."""

from collections.abc import Mapping
from dataclasses import dataclass

TURN_SECONDS = 120.0
"""Resources that can't be divided evenly pass to another sweep after this long."""


@dataclass(frozen=True)
class Claim:
    workers: int
    cpus: int
    gpus: float
    """``cpus`` and ``gpus`` are those of one worker."""


def divide(claims: Mapping[str, Claim], cpus: int, gpus: int, now: float) -> dict[str, int]:
    """Grant workers one by one to the sweep that holds the least of its dominant resource."""
    names = sorted(claims)
    turn = int(now // TURN_SECONDS) % len(names)
    waiting, granted = names[turn:] + names[:turn], dict.fromkeys(names, 0)
    size = {n: max(c.cpus / max(cpus, 1), c.gpus / max(gpus, 1)) for n, c in claims.items()}
    free_cpus, free_gpus = cpus, gpus + 1e-9
    while waiting:
        name = min(waiting, key=lambda name: round(granted[name] * size[name], 9))
        claim = claims[name]
        if granted[name] >= claim.workers or claim.cpus > free_cpus or claim.gpus > free_gpus:
            waiting.remove(name)
        else:
            granted[name] += 1
            free_cpus, free_gpus = free_cpus - claim.cpus, free_gpus - claim.gpus
    return granted
