"""The lower-level losses g, each with its head η. Each returns a value ``[P]`` for each member."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainables.models.layers import within
from trainables.models.network import ExampleHead, FrameHead, LastFrameHead
from trainables.tasks.batch import Batch

if TYPE_CHECKING:
    from trainables.packs.pack import Pack
    from trainables.tasks.task import Task


class LowerLoss(Protocol):
    def head(self, features: int, input_shape: tuple[int, ...], params: Any) -> nn.Module: ...

    def loss(self, pack: Pack, task: Task, batch: Batch) -> Tensor: ...


class InfoNce:
    """How badly each example finds its other view among the batch's, both ways round."""

    def head(self, features: int, input_shape: tuple[int, ...], params: Any) -> nn.Module:
        return ExampleHead(features, 64)

    def loss(self, pack: Pack, task: Task, batch: Batch) -> Tensor:
        # Two light views of an image or a clip are too easy to match.
        times = 1 if task.dataset.kind == "table" else 2
        views = task.view(pack, batch, times).join(task.view(pack, batch, times))
        outputs = pack.forward(views, head="unsupervised")
        scale = (torch.linalg.vector_norm(outputs, dim=-1, keepdim=True) + 1e-20).reciprocal()
        first, second = (outputs * (scale * pack.shared.temperature**-0.5)).chunk(2, dim=1)
        similarity = torch.bmm(first, second.mT)
        return (_misses(similarity, 2) + _misses(similarity, 1)).mean(1) / 2


class BestRq:
    """Predict masked frames' codes in a fixed random book (Chiu et al., arXiv 2202.01855)."""

    _STACKED, _DIMENSIONS = 4, 16

    def head(self, features: int, input_shape: tuple[int, ...], params: Any) -> nn.Module:
        return FrameHead(features, params.codes)

    def loss(self, pack: Pack, task: Task, batch: Batch) -> Tensor:
        params, frames, lengths = pack.shared, batch.inputs, batch.lengths
        assert lengths is not None
        starts = torch.rand(frames.shape[:2], device=frames.device) < params.mask_start
        begun = functional.pad(starts.cumsum(1), (params.mask_span, 0))
        masked = begun[:, params.mask_span :] > begun[:, : -params.mask_span]
        masked &= within(lengths, frames.shape[1])
        noise = 0.1 * torch.randn(frames.shape[2], device=frames.device).to(frames.dtype)
        hidden = batch.with_inputs(torch.where(masked[..., None], noise, frames))
        logits, kept = pack.forward(hidden, head="unsupervised")

        # The input frame at the middle of each output frame, whatever the model's stride.
        places = torch.arange(logits.shape[2], device=frames.device)
        middles = ((2 * places + 1) * lengths[:, None] // (2 * kept[:, None])).minimum(
            lengths[:, None] - 1
        )
        scored = masked.gather(1, middles) & within(kept, logits.shape[2])
        around = middles[..., None] + torch.arange(self._STACKED, device=frames.device) - 1
        codes = self._codes(_frames_at(frames, lengths, around).flatten(2), params.codes)
        index = codes.expand(len(logits), -1, -1)[..., None]
        losses = -logits.log_softmax(-1).gather(3, index).squeeze(3)
        result: Tensor = (losses * scored).sum((1, 2)) / scored.sum().clamp(min=1)
        return result

    def _codes(self, stacked: Tensor, count: int) -> Tensor:
        projection, book = _quantiser(stacked.shape[-1], self._DIMENSIONS, count, stacked.device)
        # Without this, loudness alone would pick the code, and few codes would be used.
        shapes = functional.layer_norm(stacked.float(), stacked.shape[-1:])
        return (shapes @ projection @ book).max(-1).indices


class Cpc:
    """From 20 frames of context, tell each of the next 12 from other windows' (van den Oord et al.,
    arXiv 1807.03748). The encoder sees the context alone, so it need not be causal."""

    _CONTEXT, _AHEAD, _WINDOWS = 20, 12, (2, 8)

    def head(self, features: int, input_shape: tuple[int, ...], params: Any) -> nn.Module:
        return LastFrameHead(features, self._AHEAD * input_shape[0])

    def loss(self, pack: Pack, task: Task, batch: Batch) -> Tensor:
        frames, device, span = batch.inputs, batch.inputs.device, self._CONTEXT + self._AHEAD
        assert batch.lengths is not None
        windows = min(
            max(task.dataset.typical_frames() // span, self._WINDOWS[0]), self._WINDOWS[1]
        )
        lengths = batch.lengths[:, None]
        context = (lengths * self._CONTEXT // span).clamp(1, self._CONTEXT).expand(-1, windows)
        room = (lengths - span + 1).clamp(min=1)
        starts = (torch.rand(len(frames), windows, device=device) * room).long()[..., None]
        past = _frames_at(
            frames, batch.lengths, starts + torch.arange(self._CONTEXT, device=device)
        )
        ahead = starts + context[..., None] + torch.arange(self._AHEAD, device=device)
        future = _frames_at(frames, batch.lengths, ahead).flatten(0, 1)
        past = past.flatten(0, 1) * within(context.flatten(), self._CONTEXT)[..., None]

        guesses = pack.forward(Batch(past, lengths=context.flatten()), head="unsupervised")
        guesses = guesses.unflatten(2, future.shape[1:]) * future.shape[2] ** -0.5
        return _misses(torch.einsum("pmkf,nkf->pkmn", guesses, future), 3).mean((1, 2))


LOWER_LOSSES: dict[str, LowerLoss] = {"infonce": InfoNce(), "best-rq": BestRq(), "cpc": Cpc()}


def _misses(scores: Tensor, dim: int) -> Tensor:
    """The cross-entropy of square score matrices whose right answers lie on the diagonal."""
    return scores.log_softmax(dim).diagonal(dim1=-2, dim2=-1).neg()


def _frames_at(frames: Tensor, lengths: Tensor, places: Tensor) -> Tensor:
    """``[B, N, K, mels]`` for places ``[B, N, K]``. Outside a clip, its nearest frame."""
    inside = places.clamp(min=0).minimum(lengths.view(-1, 1, 1) - 1)
    clips = torch.arange(len(frames), device=frames.device).view(-1, 1, 1)
    flat = (clips * frames.shape[1] + inside).flatten()
    return frames.flatten(0, 1).index_select(0, flat).unflatten(0, places.shape)


@cache
def _quantiser(
    inputs: int, dimensions: int, codes: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    generator = torch.Generator().manual_seed(0)
    projection = torch.randn(inputs, dimensions, generator=generator)
    book = functional.normalize(torch.randn(dimensions, codes, generator=generator), dim=0)
    return projection.to(device), book.to(device)
