"""These are BL-JUST's lower-level losses g and their heads η. Each loss has shape ``[P]``."""

from abc import ABC, abstractmethod
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainables.models.layers import frames_at, length_mask
from trainables.models.network import ExampleHead, FrameHead, LastFrameHead
from trainables.packs.batch import Batch
from trainables.packs.descent import Term
from trainables.packs.pack import Pack
from trainables.tasks.augment import spans
from trainables.tasks.task import Task


class LowerLoss(ABC):
    is_supervised = False
    """If true, `loss` is the supervised loss on targets that `batch` makes."""

    def term(self, task: Task) -> Term:
        """Return g on unlabelled batches, as a term of an objective."""
        return Term(
            "unsupervised_loss",
            lambda pack: self.batch(pack, task),
            lambda pack, batch: self.loss(pack, task, batch),
            task.objective.losses if self.is_supervised else None,
        )

    @abstractmethod
    def head(self, features: int, task: Task, params: Any) -> nn.Module: ...

    def batch(self, pack: Pack, task: Task) -> Batch:
        """Return this step's whole batch. `loss` may be given one micro-batch of it at a time."""
        return task.unlabeled(pack)

    @abstractmethod
    def loss(self, pack: Pack, task: Task, batch: Batch) -> Tensor: ...


class InfoNce(LowerLoss):
    """InfoNCE matches each example to its other view within the batch, in both directions."""

    def head(self, features: int, task: Task, params: Any) -> nn.Module:
        return ExampleHead(features, 64)

    def loss(self, pack: Pack, task: Task, batch: Batch) -> Tensor:
        # Two light views of an image or a clip are too easy to match.
        times = 1 if task.dataset.profile in ("table", "features") else 2
        views = task.view(pack, batch, times).join(task.view(pack, batch, times))
        outputs = pack.forward(views, head="unsupervised")
        scale = (torch.linalg.vecdot(outputs, outputs)[..., None] + 1e-20).rsqrt()
        first, second = (outputs * (scale * pack.shared.temperature**-0.5)).chunk(2, dim=1)
        similarity = torch.bmm(first, second.mT)
        return (_contrastive(similarity, 2) + _contrastive(similarity, 1)).mean(1) / 2


class BestRq(LowerLoss):
    """BEST-RQ (Chiu et al., arXiv 2202.01855) predicts masked frames' fixed random codes."""

    _STACKED, _DIMENSIONS = 4, 16

    def head(self, features: int, task: Task, params: Any) -> nn.Module:
        return FrameHead(features, params.codes)

    def loss(self, pack: Pack, task: Task, batch: Batch) -> Tensor:
        params, frames, lengths = pack.shared, batch.inputs, batch.lengths
        assert lengths is not None
        masked = spans(frames.shape[:2], params.mask_start, params.mask_span, frames.device)
        masked &= length_mask(lengths, frames.shape[1])
        noise = 0.1 * torch.randn(frames.shape[2], device=frames.device).to(frames.dtype)
        corrupted = batch.with_inputs(torch.where(masked[..., None], noise, frames))
        logits, out_lengths = pack.forward(corrupted, head="unsupervised")

        # Find the input frame at the middle of each output frame, whatever the model's stride.
        positions = torch.arange(logits.shape[2], device=frames.device)
        middles = (2 * positions + 1) * lengths[:, None] // (2 * out_lengths[:, None])
        middles = middles.minimum(lengths[:, None] - 1)
        scored = masked.gather(1, middles) & length_mask(out_lengths, logits.shape[2])
        around = middles[..., None] + torch.arange(self._STACKED, device=frames.device) - 1
        codes = self._codes(frames_at(frames, lengths, around).flatten(2), params.codes)
        index = codes.expand(len(logits), -1, -1)[..., None]
        losses = -logits.log_softmax(-1).gather(3, index).squeeze(3)
        return (losses * scored).sum((1, 2)) / scored.sum().clamp(min=1)

    def _codes(self, stacked: Tensor, count: int) -> Tensor:
        projection, codebook = _quantiser(
            stacked.shape[-1], self._DIMENSIONS, count, stacked.device
        )
        # Without normalising, loudness alone would pick the code, and few codes would be used.
        normalised = functional.layer_norm(stacked.float(), stacked.shape[-1:])
        return (normalised @ projection @ codebook).max(-1).indices


class Cpc(LowerLoss):
    """CPC (van den Oord et al., arXiv 1807.03748) uses 20 frames of context to tell each of the
    next 12 from other windows' frames. The encoder sees only the context, so need not be causal."""

    _CONTEXT, _AHEAD, _WINDOWS = 20, 12, (2, 8)

    def head(self, features: int, task: Task, params: Any) -> nn.Module:
        return LastFrameHead(features, self._AHEAD * task.dataset.input_shape[0])

    def loss(self, pack: Pack, task: Task, batch: Batch) -> Tensor:
        frames, device, span = batch.inputs, batch.inputs.device, self._CONTEXT + self._AHEAD
        assert batch.lengths is not None
        fewest, most = self._WINDOWS
        windows = min(max(task.dataset.typical_frames() // span, fewest), most)
        lengths = batch.lengths[:, None]
        context = (lengths * self._CONTEXT // span).clamp(1, self._CONTEXT).expand(-1, windows)
        room = (lengths - span + 1).clamp(min=1)
        starts = (torch.rand(len(frames), windows, device=device) * room).long()[..., None]
        past = frames_at(frames, batch.lengths, starts + torch.arange(self._CONTEXT, device=device))
        ahead = starts + context[..., None] + torch.arange(self._AHEAD, device=device)
        future = frames_at(frames, batch.lengths, ahead).flatten(0, 1)
        past = past.flatten(0, 1) * length_mask(context.flatten(), self._CONTEXT)[..., None]

        guesses = pack.forward(Batch(past, lengths=context.flatten()), head="unsupervised")
        guesses = guesses.unflatten(2, future.shape[1:]) * future.shape[2] ** -0.5
        return _contrastive(torch.einsum("pmkf,nkf->pkmn", guesses, future), 3).mean((1, 2))


def _contrastive(scores: Tensor, dim: int) -> Tensor:
    """Return the cross-entropy of square score matrices whose targets lie on the diagonal."""
    return scores.log_softmax(dim).diagonal(dim1=-2, dim2=-1).neg()


@cache
def _quantiser(
    inputs: int, dimensions: int, codes: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    generator = torch.Generator().manual_seed(0)
    projection = torch.randn(inputs, dimensions, generator=generator)
    codebook = functional.normalize(torch.randn(dimensions, codes, generator=generator), dim=0)
    return projection.to(device), codebook.to(device)
