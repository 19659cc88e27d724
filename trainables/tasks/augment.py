"""Random views of a batch, made on its device. ``strength`` 1 is the default and 0 is none."""

import torch
from torch import Tensor

# At strength 1. Noise and light are in standard deviations; the rest are shares.
_NOISE, _CORRUPTED = 0.4, 0.1
_SHIFT, _ZOOM, _LIGHT, _HOLE = 0.08, 0.1, 0.15, 0.15
_BAND, _STRETCH = 0.15, 0.1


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


def image_view(images: Tensor, strength: float, flip: bool) -> Tensor:
    """Shift, zoom and perhaps mirror; vary brightness, contrast and colour; blank a square."""
    count, channels, height, width = images.shape
    draws = torch.rand(8 + channels, count, device=images.device).to(images.dtype) * 2 - 1
    across, down, zoom, mirror, light, contrast, hole_x, hole_y = draws[:8]
    zoom = torch.exp(zoom * (_ZOOM * strength))
    xs, ys = ((2 * torch.arange(n, device=images.device) + 1) / n - 1 for n in (width, height))
    x = (zoom * mirror.sign() if flip else zoom)[:, None] * xs + across[:, None] * (
        2 * _SHIFT * strength
    )
    y = zoom[:, None] * ys + down[:, None] * (2 * _SHIFT * strength)
    # Nothing rotates, so resampling is one small matrix product along each axis.
    images = _interpolation(y, ys)[:, None] @ images @ _interpolation(x, xs).mT[:, None]
    gain = torch.exp(contrast * (_LIGHT * strength)).view(-1, 1, 1, 1)
    tint = light[:, None] + draws[8:].T * (channels > 1)
    images = torch.addcmul((tint * (_LIGHT * strength))[..., None, None], images, gain)
    reach = _HOLE * strength
    rows, columns = (ys - hole_y[:, None]).abs() < reach, (xs - hole_x[:, None]).abs() < reach
    return images.mul_(
        1 - rows.to(images.dtype)[:, None, :, None] * columns.to(images.dtype)[:, None, None]
    )


def _interpolation(wanted: Tensor, centres: Tensor) -> Tensor:
    """``[B, N, N]`` linear weights of each pixel for each wanted place. Edges repeat outward."""
    inside = wanted.clamp(centres[0], centres[-1])
    return (inside[..., None] - centres).abs_().mul_(-len(centres) / 2).add_(1).clamp_(min=0)


def spec_augment(frames: Tensor, lengths: Tensor, strength: float) -> Tensor:
    """Blank bands and stretches (Park et al., arXiv 1904.08779), in proportion to each clip."""
    count, longest, mels = frames.shape
    bands = _blanked(torch.full_like(lengths, mels), mels, 2, _BAND * strength)
    stretches = _blanked(lengths, longest, 2, _STRETCH * strength)
    return frames * ~stretches[..., None] * ~bands.view(count, 1, mels)


def _blanked(sizes: Tensor, total: int, masks: int, widest: float) -> Tensor:
    """``[B, total]``: ``masks`` runs, each up to the share ``widest`` of its row's size."""
    width, start = torch.rand(2, len(sizes), masks, 1, device=sizes.device)
    width = width * widest * sizes[:, None, None]
    start = start * (sizes[:, None, None] - width)
    places = torch.arange(total, device=sizes.device)
    return ((start <= places) & (places < start + width)).any(1)
