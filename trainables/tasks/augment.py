"""These functions augment a batch on its device. ``strength`` 1 is the default and 0 is none."""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from trainables.models.layers import frames_at, length_mask

# These magnitudes apply at strength 1. Light and timbre are in standard deviations, and the rest
# are fractions or logs of ratios.
_SHIFT, _ZOOM, _LIGHT, _TONE, _HOLE = 0.035, 0.05, 0.05, 0.5, 0.175
_TEMPO, _TRIM, _WARP, _PITCH, _TIMBRE, _BAND, _STRETCH = 0.14, 0.055, 0.04, 0.009, 0.14, 0.1, 0.07
_SPAN_START, _SPAN, _FEATURES = 0.06, 5, 0.2
_MAX_TEMPO, _MAX_TRIM, _MAX_FEATURES = 0.7, 0.25, 0.8
_TRIMMED_FRAMES = 60
"""A longer clip is trimmed no more than one of this length, so that it keeps its words."""


def table_view(inputs: Tensor, columns: Tensor, spread: Tensor, noise: Tensor) -> Tensor:
    """Add Gaussian noise, and swap some cells for another row's (SCARF, Bahri et al. 2022).

    ``noise`` is one standard deviation, or ``[P, 1, 1]`` to give each member a view from the same
    draws. Swapping adds half as much variance as the noise does. ``columns [D]`` gives the table
    column behind each feature, so that a one-hot category or a missing flag is swapped whole.
    ``spread [D]`` scales each feature's noise.
    """
    uniform = torch.rand_like(inputs, dtype=torch.float32).index_select(1, columns)
    swapped = (noise**2 / 4 - uniform).to(inputs.dtype).gt_(0)  # Booleans are slow on a CPU.
    donors = inputs.index_select(0, torch.randperm(len(inputs), device=inputs.device))
    draws = torch.randn_like(inputs, dtype=torch.float32)
    return inputs.lerp(donors, swapped).addcmul_(draws.to(inputs.dtype), noise * spread)


def feature_view(
    inputs: Tensor, neighbours: Tensor | None, spread: Tensor, noise: Tensor
) -> Tensor:
    """Add Gaussian noise to an encoder's features, or to a near neighbour's if there is one.

    A guess that holds across neighbours spreads along the dense parts of the data. A labelled
    example has none. Its noise is scaled by ``spread [D]``, which is largest for minor components,
    because a few labels would be fitted to those by chance.
    """
    draws = torch.randn_like(inputs, dtype=torch.float32).to(inputs.dtype)
    if neighbours is None:
        return torch.addcmul(inputs, draws, noise * spread)
    return torch.addcmul(neighbours, draws, noise)


def blanked(frames: Tensor, lengths: Tensor, strength: float) -> Tensor:
    """Blank two stretches of an encoder's input frames ``[B, T, D]``, which may be tokens."""
    return frames * ~_span_mask(lengths, frames.shape[1], 2, _STRETCH * strength)[..., None]


def frame_view(frames: Tensor, strength: float) -> Tensor:
    """Blank short spans of an encoder's output frames ``[B, T, D]``, and some of its features."""
    count, longest, width = frames.shape
    blanked = spans((count, longest), _SPAN_START * strength, _SPAN, frames.device)
    dropped = min(_FEATURES * strength, _MAX_FEATURES)
    kept = (torch.rand(count, 1, width, device=frames.device) > dropped) / (1 - dropped)
    return (frames * kept.to(frames.dtype)).mul_((~blanked).to(frames.dtype)[..., None])


def spans(shape: tuple[int, ...], start: float, length: int, device: torch.device) -> Tensor:
    """Return a mask ``[B, T]`` of spans, each of which begins with the probability ``start``."""
    begun = functional.pad((torch.rand(shape, device=device) < start).cumsum(1), (length, 0))
    return begun[:, length:] > begun[:, :-length]


def image_view(images: Tensor, strength: float, flip: bool) -> Tensor:
    """Shift, zoom and perhaps mirror; vary tone, light and colour; blank a square."""
    count, channels, height, width = images.shape
    draws = torch.rand(9 + channels, count, device=images.device).to(images.dtype) * 2 - 1
    across, down, zoom, mirror, light, contrast, tone, hole_x, hole_y = draws[:9]
    zoom = torch.exp(zoom * (_ZOOM * strength))
    xs, ys = _centres(width, images.device), _centres(height, images.device)
    shift = 2 * _SHIFT * strength
    x = (zoom * mirror.sign() if flip else zoom)[:, None] * xs + across[:, None] * shift
    y = zoom[:, None] * ys + down[:, None] * shift
    # Nothing rotates, so resampling is one small matrix product along each axis.
    images = _interpolation(y, ys)[:, None] @ images @ _interpolation(x, xs).mT[:, None]
    # Apply a gamma curve between each image's darkest and lightest values, then vary the contrast.
    darkest, lightest = images.amin((1, 2, 3), True), images.amax((1, 2, 3), True)
    span = lightest - darkest + 1e-6
    power = torch.exp(tone * (_TONE * strength)).view(-1, 1, 1, 1)
    gain = torch.exp(contrast / 2 * (_TONE * strength)).view(-1, 1, 1, 1)
    curved = images.sub_(darkest).div_(span).add_(1e-6).log_().mul_(power).exp_()
    tint = light[:, None] + draws[9:].T * (channels > 1)
    images = curved.mul_(span * gain).add_(darkest + (tint * (_LIGHT * strength))[..., None, None])
    reach = _HOLE * strength
    rows, columns = (ys - hole_y[:, None]).abs() < reach, (xs - hole_x[:, None]).abs() < reach
    hole = rows.to(images.dtype)[:, None, :, None] * columns.to(images.dtype)[:, None, None]
    return images.mul_(1 - hole)


@cache
def _centres(count: int, device: torch.device) -> Tensor:
    """Return the centres of ``count`` equal cells between -1 and 1."""
    return (2 * torch.arange(count, device=device) + 1) / count - 1


def _interpolation(wanted: Tensor, centres: Tensor) -> Tensor:
    """Return linear interpolation weights ``[B, N, N]``. Edge pixels repeat outward."""
    inside = wanted.clamp(centres[0], centres[-1])
    return (inside[..., None] - centres).abs_().mul_(-len(centres) / 2).add_(1).clamp_(min=0)


def clip_view(frames: Tensor, lengths: Tensor, strength: float) -> tuple[Tensor, Tensor]:
    """Vary the tempo, voice and microphone, then mask as in SpecAugment (arXiv 1904.08779).

    Take frames ``[B, T, mels]``, and return frames ``[B, T', mels]`` with their new lengths.
    """
    frames, lengths = _time_stretch(frames, lengths, strength)
    count, longest, mels = frames.shape
    warp, pitch = torch.rand(2, count, 1, device=frames.device).to(frames.dtype) * 2 - 1
    centres = _centres(mels, frames.device)
    wanted = (centres + 1) * torch.exp(warp * (_WARP * strength)) + pitch * (2 * _PITCH * strength)
    frames = frames @ _interpolation(wanted - 1, centres).mT
    orders = torch.arange(4, device=frames.device)[:, None]
    cosines = torch.cos(orders * (centres + 1) * math.pi / 2)
    frames += torch.randn(count, 1, 4, device=frames.device) @ cosines * (_TIMBRE * strength)
    bands = _span_mask(torch.full_like(lengths, mels), mels, 2, _BAND * strength)
    kept = length_mask(lengths, longest) & ~_span_mask(lengths, longest, 2, _STRETCH * strength)
    return frames * kept[..., None] * ~bands[:, None], lengths


def _time_stretch(frames: Tensor, lengths: Tensor, strength: float) -> tuple[Tensor, Tensor]:
    """Trim both ends of each clip a little, and speed it up or slow it down."""
    tempo, front, back = torch.rand(3, len(frames), 1, device=frames.device)
    last, reach = lengths[:, None] - 1, min(_TEMPO * strength, _MAX_TEMPO)
    trim = last.clamp(max=_TRIMMED_FRAMES) * min(_TRIM * strength, _MAX_TRIM)
    span = last + 1 - (front + back) * trim
    new = (span * torch.exp((2 * tempo - 1) * reach)).round().clamp(min=1)
    # On a GPU, reading the longest length would force a sync, so leave room for any draw instead.
    longest = new.max() if frames.is_cpu else frames.shape[1] * math.exp(reach)
    steps = torch.arange(math.ceil(longest), device=frames.device)
    positions = (front * trim + (steps + 0.5) * span / new - 0.5).clamp(min=0)
    neighbours = positions.long()[..., None] + torch.arange(2, device=frames.device)
    before, after = frames_at(frames, lengths, neighbours).unbind(2)
    return before.lerp(after, positions.frac()[..., None].to(frames.dtype)), new.long().flatten()


def _span_mask(sizes: Tensor, total: int, masks: int, widest: float) -> Tensor:
    """Return a mask ``[B, total]`` of ``masks`` spans, each up to ``widest`` × its row's size."""
    width, start = torch.rand(2, len(sizes), masks, 1, device=sizes.device)
    width = width * widest * sizes[:, None, None]
    start = start * (sizes[:, None, None] - width)
    positions = torch.arange(total, device=sizes.device)
    return ((start <= positions) & (positions < start + width)).any(1)
