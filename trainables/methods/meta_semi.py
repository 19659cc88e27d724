"""Meta-Semi (Wang, Guo, Song and Huang, arXiv 2007.02394) is a method for classification.

Each step applies MixUp to the labelled batch X, and to X ∪ U under a teacher's soft labels. A mixed
example j is kept if a virtual SGD step on its loss ℓ_j would not raise the loss L on mixed X. The
change in L is a negative multiple of ⟨∇L, ∇ℓ_j⟩, so one forward-mode pass along ∇L, or a finite
difference, decides every example with no second-order graph.

The teacher, which sets are mixed, keeping ties, the optimiser and the lack of a separate labelled
term are our interpretation, because the paper's full text was not at hand.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from trainables.methods.base import (
    CosineParams,
    Method,
    check_forest,
    common_space,
    epoch_steps,
    log_range,
)
from trainables.settings import Fraction, NonNegative, Positive

if TYPE_CHECKING:
    from torch import Tensor

    from trainables.data.dataset import Dataset
    from trainables.packs.batch import Batch
    from trainables.packs.pack import Pack
    from trainables.tasks.task import Task


class MetaSemiParams(CosineParams):
    per_member = CosineParams.per_member.union(
        {"beta", "teacher_decay", "consistency", "teacher_temperature", "forest_weight"}
    )

    beta: Positive = 0.5
    teacher_decay: Fraction = 0.95
    teacher_temperature: Positive = 1.0
    forest_weight: Fraction = 0.0
    consistency: NonNegative = 0.0
    score_teacher: bool = False

    def scores_average(self) -> bool:
        return self.score_teacher


class MetaSemi(Method):
    params = MetaSemiParams
    keeps_average = True
    needs_classes = "its MixUp blends class probabilities, and two transcripts have no blend"

    def space(self, dataset: Dataset) -> dict[str, Any]:
        # A table's small, shallow model takes high learning rates, and MixUp may suit rows badly.
        is_table = dataset.profile == "table"
        space = common_space(dataset) | {
            "steps_per_epoch": epoch_steps(dataset, 1.2 if is_table else 0.5),
            "beta": log_range(0.02, 4) if is_table else log_range(0.1, 2),
            "lr": log_range(0.05, 0.8) if is_table else log_range(0.02, 0.2),
            "weight_decay": log_range(2e-5, 2e-3),
            "teacher_decay": {"low": 0.5, "high": 0.95},
            "teacher_temperature": log_range(0.3, 1),
        }
        if is_table:
            space["forest_weight"] = {"low": 0, "high": 0.9}
        if dataset.profile == "features":
            space |= {
                "steps_per_epoch": epoch_steps(dataset, 0.7),
                "beta": log_range(0.5, 4),
                "lr": log_range(0.03, 0.2),
                "weight_decay": log_range(2e-3, 1.5e-2),
                "teacher_decay": {"low": 0.75, "high": 0.97},
                "teacher_temperature": log_range(0.15, 0.5),
            }
        if dataset.profile == "finetuned":
            space |= {"lr": log_range(0.01, 0.1), "clip_norm": 1.0}
        return space

    def starts(self, dataset: Dataset) -> list[dict[str, Any]]:
        """On images from scratch, slight MixUp and strong weight decay have done best."""
        start = {"beta": 0.15, "lr": 0.15, "weight_decay": 1.6e-3, "teacher_decay": 0.7}
        return [start | {"teacher_temperature": 0.5}] * (dataset.profile == "image")

    def check(
        self, dataset: Dataset, options: Callable[[str], Sequence[Any]], has_frames: bool
    ) -> None:
        check_forest(options("forest_weight"), dataset)

    def steps(self, params: MetaSemiParams) -> int:
        return params.epochs * params.steps_per_epoch

    def train_epoch(self, pack: Pack, task: Task, epoch: int) -> None:
        length = pack.shared.steps_per_epoch
        for step, live in enumerate(pack.phase("meta", epoch, [length] * len(pack))):
            labeled, mixed, unlabeled = self.mix(live, task)
            kept = self.example_weights(live, task, labeled, mixed).sum(1)
            live.scale_gradient(1 / kept.clamp(min=1))
            if any(params.consistency for params in live.params):
                live.accumulate(_consistency_loss, unlabeled, live.scalar("consistency"))
            live.step(live.scalar("lr") * pack.shared.decay(epoch, step), only=kept > 0)
            live.update_average(live.scalar("teacher_decay"))
            live.record("kept", kept / len(mixed))

    def mix(self, pack: Pack, task: Task) -> tuple[Batch, Batch, Batch]:
        """Return X̃ (the MixUp of X), Ũ (the MixUp of X ∪ U), and U with the teacher's labels."""
        labeled = task.labeled(pack)
        labeled = labeled.with_targets(labeled.labels.expand(len(pack), -1, -1))
        plain = task.unlabeled(pack)
        unlabeled = task.view(pack, plain).with_targets(self.teacher_labels(pack, task, plain))
        lambdas = pack.sample(lambda rng, params: rng.beta(params.beta, params.beta, 2)).T
        first, second = (
            batch.mixup(pack.rng.permutation(len(batch)), lam)
            for batch, lam in zip((labeled, labeled.join(unlabeled)), lambdas, strict=True)
        )
        return first, second, unlabeled

    def teacher_labels(self, pack: Pack, task: Task, plain: Batch) -> Tensor:
        """Return the teacher's class probabilities ``[P, B, C]`` for unaugmented examples."""
        temperature = pack.scalar("teacher_temperature")[:, None, None]
        logits = task.with_forest(pack, plain, pack.predict(plain, averaged=True))
        return task.log_softmax(logits / temperature).exp()

    def example_weights(self, pack: Pack, task: Task, labeled: Batch, mixed: Batch) -> Tensor:
        """Return Ũ's 0/1 weights w ``[P, B]``, and leave the gradient of Σ w_j·ℓ_j in the pack."""
        with pack.frozen_batch_norm():
            pack.record("supervised_loss", pack.accumulate(task.supervised_loss, labeled))
        direction = pack.take_gradient()
        weights = pack.tensor(np.zeros((len(pack), len(mixed))))
        total, start = weights.sum(1), 0
        for piece in mixed.micro_batches(pack.shared.micro_batch):
            logits, jvp = pack.forward_with_jvp(direction, piece)
            log_probabilities = task.log_softmax(logits)
            alignment = ((log_probabilities.detach().exp() - piece.labels) * jvp).sum(-1)
            keep = weights[:, start : start + len(piece)].copy_(alignment >= 0).clone()
            loss = -((log_probabilities * piece.labels).sum(-1) * keep).sum(1)
            pack.backward(loss)
            total, start = total + loss.detach(), start + len(piece)
        pack.record("unsupervised_loss", total / weights.sum(1).clamp(min=1))
        return weights


def _consistency_loss(pack: Pack, unlabeled: Batch) -> Tensor:
    """Return the squared distance from the teacher's class probabilities, as in Mean Teacher."""
    with pack.frozen_batch_norm():
        return (pack.forward(unlabeled).softmax(-1) - unlabeled.labels).square().sum(-1).mean(1)
