"""This module loads rows of a data set onto the device, ready for a model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainables.cuda import free_memory
from trainables.data.mapped import MappedArray
from trainables.models.layers import length_mask
from trainables.packs.batch import Batch, to_device

_FRACTION_OF_FREE_MEMORY = 0.25
_BYTES_AT_ONCE = 1 << 26
_MAX_BUCKETS = 32


def _padded_length(frames: int) -> int:
    """Round up to 16, 32, 48, 64, 96 or a multiple of 64, as each shape needs a CUDA graph."""
    step = min(max(1 << frames.bit_length() >> 2, 16), 64)
    return -(-frames // step) * step


def copied_in_blocks(inputs: NDArray[Any] | MappedArray, device: torch.device) -> Tensor:
    """Copy rows to the device, with no second copy of them all on either side."""
    first, count = torch.from_numpy(inputs[np.arange(1)]), len(inputs)
    copy = torch.empty(count, *first.shape[1:], dtype=first.dtype, device=device)
    rows = max(_BYTES_AT_ONCE // first.nbytes, 1)
    for start in range(0, count, rows):
        block = inputs[np.arange(start, min(start + rows, count))]
        copy[start : start + rows].copy_(torch.from_numpy(block))
    return copy


class BatchLoader:
    """The loader keeps data on the GPU if it is small beside the free memory. Otherwise it reads
    each batch from memory that the node's workers share, so the data may be larger than RAM too."""

    def __init__(
        self,
        inputs: NDArray[Any] | MappedArray,
        offsets: NDArray[Any] | None,
        preprocessing: Mapping[str, Any],
        device: torch.device,
    ) -> None:
        self._inputs, self._offsets, self._device = inputs, offsets, device
        self._resident: Tensor | None = None
        if device.type == "cuda" and inputs.nbytes < _FRACTION_OF_FREE_MEMORY * free_memory():
            self._resident = copied_in_blocks(inputs, device)
        self._mean_and_scale: tuple[Tensor, Tensor] | None = None
        if "mean" in preprocessing:
            shape = (-1, 1, 1) if offsets is None else (-1,)
            mean = torch.tensor(preprocessing["mean"], device=device).view(shape)
            scale = torch.tensor(preprocessing["scale"], device=device).view(shape)
            self._mean_and_scale = mean, scale

    def pick(self, rng: np.random.Generator, available: int, size: int) -> NDArray[Any]:
        """Draw distinct indices into a split. Clips come from one bucket of similar lengths."""
        low, high = 0, available
        if self._offsets is not None:
            buckets = min(max(available // (2 * size), 1), _MAX_BUCKETS)
            bucket = int(rng.integers(buckets))
            low, high = bucket * available // buckets, (bucket + 1) * available // buckets
        return low + rng.choice(high - low, min(size, high - low), replace=False)

    def batch(self, rows: NDArray[Any], dtype: torch.dtype) -> Batch:
        if self._offsets is None:
            return Batch(self._gather(rows, dtype))
        starts, ends = self._offsets[rows], self._offsets[rows + 1]
        longest = int((ends - starts).max())
        if self._device.type == "cuda":
            longest = _padded_length(longest)
        index = np.minimum(starts[:, None] + np.arange(longest), ends[:, None] - 1)
        frames, lengths = self._gather(index, dtype), to_device(ends - starts, self._device)
        return Batch(frames.mul_(length_mask(lengths, frames.shape[1])[..., None]), lengths=lengths)

    def _gather(self, index: NDArray[Any], dtype: torch.dtype) -> Tensor:
        if self._resident is None:
            values = to_device(self._inputs[index], self._device).to(dtype)
        else:
            values = self._resident[to_device(index.copy(), self._device)].to(dtype)
        if self._mean_and_scale is not None:
            values.sub_(self._mean_and_scale[0]).div_(self._mean_and_scale[1])
        return values
