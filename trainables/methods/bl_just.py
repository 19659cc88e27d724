"""BL-JUST (Cui et al., arXiv 2412.08548) trains on a supervised loss f and an unsupervised loss g.

Each epoch k explores for N1 steps on g at rate ρ, then takes N2 joint steps on f + γ_k·g at rate
α, where γ_k = (k − 1)·γm / K. After epoch K, N3 steps at rate τ fine-tune on f, and count as
epoch K + 1. One optimiser state runs through all phases.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from trainables.data.label_prior import labels_are_known
from trainables.methods.base import Method, Params, Rung, check_forest, cosine
from trainables.methods.bl_just_space import (
    LowerLossParams,
    check_lower_losses,
    default_space,
    good_starts,
)
from trainables.methods.speech_space import speech_starts
from trainables.packs.descent import descend
from trainables.settings import Count, NonNegative, Positive

if TYPE_CHECKING:
    from torch import nn

    from trainables.data.dataset import Dataset
    from trainables.packs.pack import Pack
    from trainables.tasks.task import Task


class BlJustParams(LowerLossParams):
    learning_rates = ("rho", "alpha", "tau")
    epoch_lengths, trial_lengths = ("n1", "n2"), ("n3",)
    per_member = LowerLossParams.per_member | {*learning_rates, "n1", "n2", "n3", "gamma_max"}
    inherited = LowerLossParams.inherited | {"schedule"}

    n1: Count = 10
    n2: Count = 20
    n3: Count = 20
    rho: Positive = 1e-3
    alpha: Positive = 3e-3
    tau: Positive = 3e-4
    gamma_max: NonNegative = 2.0
    finetune: Literal["end", "each_epoch"] = "end"
    schedule: Literal["constant", "cosine"] = "constant"

    def gamma_at(self, k: int) -> float:
        return (k - 1) * self.gamma_max / self.epochs

    def n1_at(self, k: int) -> int:
        """Return N1, or 0 in epoch 1 with self-labels, where an untrained φ can ruin θ for good."""
        return 0 if k == 1 and "self-labels" in self.unsupervised_loss else self.n1

    def decay(self, progress: float) -> float:
        return cosine(progress) if self.schedule == "cosine" else 1.0


class BlJust(Method):
    params: ClassVar[type[Params]] = BlJustParams
    # γ starts small, so scores say little about the final result until nearly half-way.
    halving: ClassVar[tuple[tuple[float, float], ...]] = ((4 / 9, 1 / 4),)
    after_trunk: ClassVar[tuple[str, ...]] = ("tau", "n3")

    def train_epoch(self, pack: Pack, task: Task, epoch: int) -> None:
        k, members, shared = epoch, pack.params, pack.shared
        f, g = task.supervised_term(), shared.lower_problem(task).terms()
        if k <= shared.epochs:
            decay = shared.decay((k - 1) / shared.epochs)
            for live in descend(pack, "explore", k, [p.n1_at(k) for p in members], *g):
                live.step(live.scalar("rho") * decay)
            penalty = [term.times(lambda p: p.gamma_at(k)) for term in g]
            for live in descend(pack, "joint", k, [p.n2 for p in members], f, *penalty):
                live.step(live.scalar("alpha") * decay)
            pack.record("gamma", pack.tensor([p.gamma_at(k) for p in members]))
        if k > shared.epochs or shared.finetune == "each_epoch":
            for step, live in enumerate(descend(pack, "finetune", k, [p.n3 for p in members], f)):
                live.step(live.tensor([p.tau * p.decay(step / p.n3) for p in live.params]))

    def reads_unlabeled(self, params: BlJustParams) -> bool:
        return bool(params.n1_at(params.epochs) or (params.n2 and params.gamma_at(params.epochs)))

    def unsupervised_head(self, task: Task, params: Any, features: int) -> nn.Module | None:
        return params.lower_problem(task).head(features, params) if self.uses_unlabeled else None

    def space(self, dataset: Dataset) -> dict[str, Any]:
        return {k: v for k, v in default_space(dataset).items() if k in self.params.model_fields}

    def starts(self, dataset: Dataset) -> list[dict[str, Any]]:
        if not labels_are_known(dataset):
            return speech_starts(dataset)
        return good_starts(dataset)

    def check(
        self, dataset: Dataset, options: Callable[[str], Sequence[Any]], has_frames: bool
    ) -> None:
        check_lower_losses(options("unsupervised_loss"), has_frames)
        check_forest(options("forest_weight"), dataset)

    def steps(self, params: BlJustParams) -> int:
        finetunes = params.epochs if params.finetune == "each_epoch" else 1
        exploring = params.n1_at(1) + (params.epochs - 1) * params.n1
        return exploring + params.epochs * params.n2 + finetunes * params.n3

    def last_epoch(self, params: BlJustParams) -> int:
        return params.epochs + (params.finetune == "end")

    def rungs(self, params: BlJustParams) -> list[Rung]:
        trains_phi = params.n2 or (params.finetune == "each_epoch" and params.n3)
        return super().rungs(params) if trains_phi else []

    def trunk_epoch(self, params: BlJustParams) -> int | None:
        return params.epochs if params.finetune == "end" else None
