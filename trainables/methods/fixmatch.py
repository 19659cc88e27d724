"""FixMatch (Sohn et al., arXiv 2001.07685) is a baseline for classification.

The model's confident predictions on a weak view of unlabelled examples are its targets on a strong
view. The strong view is our own augmentation at three times the strength, not RandAugment.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from trainables.methods.base import CosineParams, Method, common_space, epoch_steps, log_range
from trainables.settings import Fraction, NonNegative, Positive

if TYPE_CHECKING:
    from torch import Tensor

    from trainables.data.dataset import Dataset
    from trainables.packs.batch import Batch
    from trainables.packs.pack import Pack
    from trainables.tasks.task import Task

_STRONG = 3.0


class FixMatchParams(CosineParams):
    per_member = CosineParams.per_member | {"confidence_threshold", "unlabeled_weight"}

    lr: Positive = 0.03
    confidence_threshold: Fraction = 0.95
    unlabeled_weight: NonNegative = 1.0


class FixMatch(Method):
    params = FixMatchParams
    needs_classes = "it trusts a guess by its class probability, which a transcript lacks"

    def space(self, dataset: Dataset) -> dict[str, Any]:
        # Label smoothing caps the confidence at nine tenths of the way from chance to 1.
        chance = 1 / len(dataset.classes)
        low, high = (round(chance + part * (1 - chance), 2) for part in (0.3, 0.85))
        return common_space(dataset) | {
            "steps_per_epoch": epoch_steps(dataset, 1.5 if dataset.kind == "table" else 1),
            "lr": log_range(0.01, 1 if dataset.kind == "table" else 0.3),
            "weight_decay": log_range(1e-5, 1e-2),
            "confidence_threshold": {"low": low, "high": high},
            "unlabeled_weight": log_range(0.1, 3),
        }

    def steps(self, params: FixMatchParams) -> int:
        return params.epochs * params.steps_per_epoch

    def train_epoch(self, pack: Pack, task: Task, epoch: int) -> None:
        steps = [pack.shared.steps_per_epoch] * len(pack)
        for step, live in enumerate(pack.phase("match", epoch, steps)):
            supervised_loss = live.accumulate(task.supervised_loss, task.labeled(live))
            live.record("supervised_loss", supervised_loss)
            loss, weight = partial(_pseudo_label_loss, task), live.scalar("unlabeled_weight")
            live.record("unsupervised_loss", live.accumulate(loss, task.unlabeled(live), weight))
            live.step(live.scalar("lr") * pack.shared.decay(epoch, step))


def _pseudo_label_loss(task: Task, pack: Pack, batch: Batch) -> Tensor:
    confidence, pseudo_labels = pack.predict(task.view(pack, batch)).softmax(-1).max(-1)
    kept = confidence >= pack.scalar("confidence_threshold")[:, None]
    pack.record("kept", kept.to(pack.dtype).mean(1))
    log_probabilities = pack.forward(task.view(pack, batch, _STRONG)).log_softmax(-1)
    return -(log_probabilities.gather(2, pseudo_labels[..., None]).squeeze(2) * kept).mean(1)
