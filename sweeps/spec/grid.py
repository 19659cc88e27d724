"""Lists every point of a finite search space."""

import math
from typing import Any

import numpy as np

from sweeps.spec.domains import Choice
from sweeps.spec.schema import MAX_TRIALS
from sweeps.spec.space import Space


def grid_points(space: Space, seed: int) -> list[dict[str, Any]] | None:
    """Return the points shuffled, so that any prefix is a fair sample, or None if too many."""
    if math.prod(entry.count() for entry in space.searched.values()) > MAX_TRIALS:
        return None
    points = [space.fixed]
    for name, entry in space.searched.items():
        if isinstance(entry, Choice):
            values = list(entry.options)
        else:
            step = entry.step or 1
            values = [entry.nearest(entry.low + i * step) for i in range(int(entry.count()))]
        points = [
            point | {name: value}
            for point in points
            for value in (values if space.is_active(name, point) else [space.defaults[name]])
        ]
    return [points[index] for index in np.random.default_rng(seed).permutation(len(points))]
