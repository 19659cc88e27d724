"""Every point of a finite space."""

import math
from typing import Any

import numpy as np

from sweeps.spec.domains import Choice
from sweeps.spec.schema import MAX_TRIALS
from sweeps.spec.space import Space


def grid_points(space: Space, seed: int) -> list[dict[str, Any]] | None:
    """In a seeded order, so that any part is a fair sample. None if there are too many."""
    if math.prod(entry.count() for entry in space.searched.values()) > MAX_TRIALS:
        return None
    points = [space.fixed]
    for name, entry in space.searched.items():
        if isinstance(entry, Choice):
            values = list(entry.options)
        else:
            values = [
                entry.nearest(entry.low + i * (entry.step or 1)) for i in range(int(entry.count()))
            ]
        points = [
            point | {name: value}
            for point in points
            for value in (values if space.is_active(name, point) else [space.defaults[name]])
        ]
    return [points[index] for index in np.random.default_rng(seed).permutation(len(points))]
