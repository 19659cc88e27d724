"""Random views of a batch, made on its device. ``strength`` 1 is the default and 0 is none."""

import torch
from torch import Tensor

_NOISE = 0.4
_CORRUPTED = 0.1


def table_view(inputs: Tensor, owners: Tensor, strength: float) -> Tensor:
    """Swap some cells for those of another row (SCARF, Bahri et al. 2022) and add noise.

    ``owners [D]`` numbers the table column behind each feature, so that a category or a missing
    flag moves whole.
    """
    swapped = (
        torch.rand_like(inputs, dtype=torch.float32).index_select(1, owners) < _CORRUPTED * strength
    )
    donors = inputs.index_select(0, torch.randperm(len(inputs), device=inputs.device))
    noise = torch.randn_like(inputs, dtype=torch.float32)
    return torch.where(swapped, donors, inputs).add_(noise, alpha=_NOISE * strength)
