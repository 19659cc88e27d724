"""Runs a simple model from its arrays, which needs neither scikit-learn nor a pickle."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

Array = NDArray[Any]
_VALUES_AT_ONCE = 1 << 16
"""A block of rows makes about this many trees' nodes or distances, which stay in the CPU cache."""
_LEVELS_AT_ONCE = 4


def log_probabilities(arrays: Mapping[str, Array], inputs: Array) -> Array:
    """Return ``[N, C]`` for rows ``[N, D]``. The arrays' names tell which kind of model it is."""
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    width = len(arrays.get("roots", arrays.get("rows", arrays["bias"])))
    blocks = torch.tensor(inputs, dtype=torch.float32).split(max(_VALUES_AT_ONCE // width, 64))
    return torch.cat([_logits(tensors, block).log_softmax(1) for block in blocks]).numpy()


def _logits(model: Mapping[str, Tensor], inputs: Tensor) -> Tensor:
    if "roots" in model:
        total = functional.embedding_bag(_leaves(model, inputs), model["weight"], mode="sum")
        return ((total + model["floor"]).log() if "floor" in model else total) + model["bias"]
    if "rows" in model:
        inputs = torch.cdist(inputs, model["rows"]).square_().mul_(-model["gamma"]).exp_()
    return torch.addmm(model["bias"], inputs, model["weight"])


def _leaves(model: Mapping[str, Tensor], inputs: Tensor) -> Tensor:
    """Return the leaf ``[N, trees]`` that each row reaches, moving all down a level at a time."""
    feature, threshold, children = (model[n].numpy() for n in ("feature", "threshold", "children"))
    values, roots, leaves = inputs.numpy().ravel(), model["roots"].numpy(), len(model["weight"])
    nodes = found = np.tile(roots, len(inputs))
    starts = np.repeat(np.arange(0, len(values), inputs.shape[1], dtype=np.int32), len(roots))
    places = np.arange(len(nodes))
    for _ in range(len(feature)):  # The bound ends a loop in a damaged file.
        for _ in range(_LEVELS_AT_ONCE):
            goes_right = values.take(starts + feature.take(nodes)) > threshold.take(nodes)
            nodes = children.take(2 * nodes + goes_right)
        found[places] = nodes
        if not len(inner := np.flatnonzero(nodes >= leaves)):
            break
        nodes, starts, places = nodes.take(inner), starts.take(inner), places.take(inner)
    return torch.from_numpy(found).view(len(inputs), len(roots))
