"""Brings rows of a data set to the device, ready for a model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainables.data.mapped import MappedArray
from trainables.models.layers import within
from trainables.packs.batch import Batch, to_device

_SHARE_OF_FREE_MEMORY = 0.25
_COPIED_AT_ONCE = 1 << 16
_MOST_BUCKETS = 32


def _few_lengths(frames: int) -> int:
    """The next of 32, 48, 64, 96, 128 and then every 64, as each shape needs its own graph."""
    step = min(max(1 << frames.bit_length() >> 2, 16), 64)
    return -(-frames // step) * step


class BatchLoader:
    """Data that is small beside a GPU's memory lives there. Other data is read a batch at a time
    from memory that the node's workers share, so it may be larger than that memory too."""

    def __init__(
        self,
        inputs: NDArray[Any] | MappedArray,
        offsets: NDArray[Any] | None,
        preprocessing: Mapping[str, Any],
        device: torch.device,
    ) -> None:
        """All as a `Dataset` has them."""
        self._inputs, self._offsets, self._device = inputs, offsets, device
        self._resident: Tensor | None = None
        if device.type == "cuda":
            free, _ = torch.cuda.mem_get_info(device)
            if self._inputs.nbytes < _SHARE_OF_FREE_MEMORY * free:
                count = len(self._inputs)
                blocks = np.array_split(np.arange(count), -(-count // _COPIED_AT_ONCE))
                self._resident = torch.cat([to_device(self._inputs[b], device) for b in blocks])
        self._standard: tuple[Tensor, Tensor] | None = None
        if "mean" in preprocessing:
            shape = (-1, 1, 1) if offsets is None else (-1,)
            mean, scale = (
                torch.tensor(preprocessing[key], device=device).view(shape)
                for key in ("mean", "scale")
            )
            self._standard = mean, scale

    def pick(self, rng: np.random.Generator, available: int, size: int) -> NDArray[Any]:
        """Places in a split, without repeats. Clips come from one bucket of similar lengths."""
        low, high = 0, available
        if self._offsets is not None:
            buckets = min(max(available // (2 * size), 1), _MOST_BUCKETS)
            bucket = int(rng.integers(buckets))
            low, high = bucket * available // buckets, (bucket + 1) * available // buckets
        return low + rng.choice(high - low, min(size, high - low), replace=False)

    def batch(self, rows: NDArray[Any], dtype: torch.dtype) -> Batch:
        if self._offsets is None:
            return Batch(self._gather(rows, dtype))
        starts, ends = self._offsets[rows], self._offsets[rows + 1]
        longest = int((ends - starts).max())
        if self._device.type == "cuda":
            longest = _few_lengths(longest)
        index = np.minimum(starts[:, None] + np.arange(longest), ends[:, None] - 1)
        frames, lengths = self._gather(index, dtype), to_device(ends - starts, self._device)
        return Batch(frames.mul_(within(lengths, frames.shape[1])[..., None]), lengths=lengths)

    def _gather(self, index: NDArray[Any], dtype: torch.dtype) -> Tensor:
        if self._resident is None:
            values = to_device(self._inputs[index], self._device).to(dtype)
        else:
            values = self._resident[to_device(index.copy(), self._device)].to(dtype)
        return (
            values
            if self._standard is None
            else values.sub_(self._standard[0]).div_(self._standard[1])
        )
