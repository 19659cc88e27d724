"""Speech recognition is trained with CTC over characters."""

import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from trainables.models.layers import length_mask, log_softmax
from trainables.models.network import FrameHead
from trainables.scoring.metrics import Score
from trainables.scoring.transcripts import score_transcripts
from trainables.speech.language_model import Bigrams

_BUILDING = threading.Lock()
"""An export predicts on several threads, which must not each build the decoder."""
_BLANK = 0
_IMPOSSIBLE = 1e4
"""This is the loss of a text that a clip is too short for. Infinities could make a softmax NaN."""


class Transcription:
    """Outputs are logits ``[P, B, T, characters + 1]`` with their lengths ``[B]``."""

    def __init__(self, characters: tuple[str, ...], bigrams: Bigrams | None) -> None:
        """Without ``bigrams`` for a beam search, decoding is greedy."""
        self._bigrams = bigrams
        self._symbols = np.array(["", *characters], dtype=object)
        self._ids = {character: number for number, character in enumerate(characters, 1)}

    def head(self, features: int) -> nn.Module:
        """Start by favouring the blank. Otherwise a letter may take its place as the filler, and
        on a third of seeds the model then learns its clips by heart instead of aligning them."""
        head = FrameHead(features, len(self._symbols))
        head.bias.data[_BLANK] = 3.0
        return head

    def targets(self, labels: NDArray[Any]) -> NDArray[Any]:
        """Encode texts, padded with blanks. Unseen characters are left out but count as errors."""
        targets = np.full((len(labels), max(1, *map(len, labels))), _BLANK)
        for row, text in zip(targets, labels, strict=True):
            known = [self._ids[character] for character in text if character in self._ids]
            row[: len(known)] = known
        return targets

    def losses(self, outputs: tuple[Tensor, Tensor], targets: Tensor) -> Tensor:
        """Return the CTC loss per character, or 0 for a view that is too short for its text."""
        logits, lengths = outputs
        losses = _ctc(log_softmax(logits), lengths, targets, zero_infinity=True)
        sizes = (targets != _BLANK).sum(-1)
        return losses * (sizes > 0) / sizes.clamp(min=1)

    def likelihoods(self, outputs: tuple[Tensor, Tensor], targets: Tensor) -> Tensor:
        logits, lengths = outputs
        losses = _ctc(log_softmax(logits)[:, :, None], lengths[:, None], targets, False)
        return -losses.clamp(max=_IMPOSSIBLE)

    def confidence(self, outputs: tuple[Tensor, Tensor]) -> NDArray[Any]:
        """Return each clip's mean probability over the frames that emit a character, or else 0."""
        logits, lengths = outputs
        probabilities, symbols = logits.float().softmax(-1).max(-1)
        emits = (symbols != _BLANK) & length_mask(lengths, logits.shape[-2]).bool()
        return ((probabilities * emits).sum(-1) / emits.sum(-1).clamp(min=1)).cpu().numpy()

    def decode(self, outputs: tuple[Tensor, Tensor]) -> list[list[str]]:
        """Return each member's transcript of each clip."""
        if self._bigrams is None:
            return self._greedy(outputs)
        with _BUILDING:
            beam = self._beam
        scores, lengths = log_softmax(outputs[0].float()).cpu().numpy(), outputs[1].tolist()
        return [
            [beam(clip[:length]) for clip, length in zip(member, lengths, strict=True)]
            for member in scores
        ]

    @cached_property
    def _beam(self) -> Callable[[NDArray[Any]], str]:
        from trainables.speech.decoding import BeamDecoder

        return BeamDecoder(list(self._ids), self._bigrams or {})

    def _greedy(self, outputs: tuple[Tensor, Tensor]) -> list[list[str]]:
        """Take the likeliest symbols, then drop repeats and blanks."""
        best, lengths = outputs[0].argmax(-1).cpu().numpy(), outputs[1].cpu().numpy()
        new = np.diff(best, prepend=_BLANK) != 0
        kept = self._symbols[best * (new & (np.arange(best.shape[-1]) < lengths[:, None]))]
        return [[" ".join("".join(clip).split()) for clip in member] for member in kept]

    def answers(self, outputs: tuple[Tensor, Tensor], probabilities: bool) -> NDArray[Any]:
        return np.array(self.decode(outputs), dtype=object)

    def score(self, answers: NDArray[Any], labels: NDArray[Any], metric: str) -> Score:
        return score_transcripts(answers, labels, metric)


def _ctc(scores: Tensor, lengths: Tensor, targets: Tensor, zero_infinity: bool) -> Tensor:
    """Return the CTC loss of scores ``[..., T, C]``, lengths ``[...]`` and targets ``[..., S]``.

    ``ctc_loss`` has no vmap rule, so the leading dimensions are broadcast and flattened to a batch.
    """
    shape = np.broadcast_shapes(scores.shape[:-2], targets.shape[:-1])
    targets = targets.expand(*shape, -1).flatten(0, -2)
    return functional.ctc_loss(
        scores.expand(*shape, -1, -1).flatten(0, -3).transpose(0, 1),
        targets,
        lengths.expand(shape).flatten(),
        (targets != _BLANK).sum(1),
        reduction="none",
        zero_infinity=zero_infinity,
    ).view(shape)
