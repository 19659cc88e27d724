"""These lower-level losses learn the model's own guesses at the pool's labels."""

from typing import Any

import torch
from torch import Tensor, nn

from trainables.methods.lower_losses import LowerLoss
from trainables.models.layers import log_softmax
from trainables.packs.batch import Batch, to_device
from trainables.packs.pack import Pack
from trainables.tasks.task import Task


class _Guessing(LowerLoss):
    """η holds no weights, because φ does the scoring."""

    is_supervised = True

    def loss(self, pack: Pack, task: Task, batch: Batch) -> Tensor:
        return task.supervised_loss(pack, batch)


class SelfLabels(_Guessing):
    """The model pseudo-labels unlabelled data, and learns those labels from a stronger view.

    Left to itself, it drifts toward the labels that it already favours. So each label's score gets
    an offset: ``balance`` times a moving average of how much less often than expected it is
    predicted. This relaxes the equal proportions that SeLa (Asano et al., arXiv 1911.05371)
    enforces, so imbalanced data is distorted little. On a table, ``forest_weight`` of each guess
    comes from a forest.
    """

    _RATE, _MAX_SURPLUS = 0.005, 20

    def head(self, features: int, task: Task, params: Any) -> nn.Module:
        head = nn.Module()
        head.register_buffer("offsets", torch.zeros(len(task.known_labels.prior)))
        return head

    def batch(self, pack: Pack, task: Task) -> Batch:
        """Return augmented views, with targets ``[P, B, ...]`` predicted from the originals."""
        plain, known = task.unlabeled(pack), task.known_labels
        scores = [
            task.objective.likelihoods(pack.predict(piece), known.targets)
            for piece in plain.micro_batches(pack.shared.micro_batch)
        ]
        offsets = pack.buffer("unsupervised", "offsets")
        logits = task.with_forest(pack, plain, torch.cat(scores, 1))
        probabilities = log_softmax(logits + offsets[:, None]).exp()
        count = len(known.prior)
        shortfall = (1 - probabilities.mean(1) / known.prior).clamp(min=-self._MAX_SURPLUS)
        offsets.lerp_(shortfall * pack.scalar("balance")[:, None], self._RATE)
        best, guesses = probabilities.max(-1)
        # Confidence runs from chance to certainty, and so means the same for any number of labels.
        kept = best * count - 1 >= pack.scalar("confidence_threshold")[:, None] * (count - 1)
        pack.record("kept", kept.to(pack.dtype).mean(1))
        view = task.view(pack, plain, times=2)
        return view.with_targets(known.targets[guesses] * kept[..., None])


class SelfTranscripts(_Guessing):
    """An averaged teacher transcribes unlabelled clips (Higuchi et al., arXiv 2106.08922), with the
    task's decoder, and the model learns those words from a stronger view.

    A guess's confidence is its likelihood per character. Until CTC has left its plateau, no guess
    is confident. Learning them then would teach the model to say ever less.
    """

    _WARM_UP = 10
    """Over its first updates the average forgets faster, so that it soon leaves the start."""

    def head(self, features: int, task: Task, params: Any) -> nn.Module:
        head = nn.Module()
        head.register_buffer("updates", torch.zeros(()))
        return head

    def batch(self, pack: Pack, task: Task) -> Batch:
        """Return augmented views, with targets ``[P, B, S]`` decoded from the originals."""
        if averaged := pack.shared.keeps_average():
            updates = pack.buffer("unsupervised", "updates")
            early = updates / (updates + self._WARM_UP)
            pack.update_average(early.clamp(max=pack.shared.teacher_decay))
            updates += 1
        plain, objective = task.unlabeled(pack), task.objective
        pieces = [pack.predict(p, averaged) for p in plain.micro_batches(pack.shared.micro_batch)]
        outputs = torch.cat([logits for logits, _ in pieces], 1), torch.cat([n for _, n in pieces])
        texts = objective.answers(outputs, probabilities=False)
        targets = to_device(objective.targets(texts.ravel()).reshape(*texts.shape, -1), pack.device)
        losses = objective.losses(outputs, targets)
        # A loss of exactly 0 marks an empty guess, or one that CTC can't align.
        kept = (losses.neg().exp() >= pack.scalar("confidence_threshold")[:, None]) & (losses != 0)
        pack.record("kept", kept.to(pack.dtype).mean(1))
        return task.view(pack, plain, times=1.5).with_targets(targets * kept[..., None])
