"""BL-JUST (Cui et al., arXiv 2412.08548) and its four special cases.

Each epoch k explores for N1 steps on the unsupervised loss g at rate ρ, then takes N2 joint steps
on f + γ_k·g at rate α, where γ_k = (k − 1)·γm / K. After epoch K, N3 steps at rate τ fine-tune on
the supervised loss f; they count as epoch K + 1. One optimiser state runs through all phases.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field

from trainables.methods.base import Method, Params, Rung, batches_for, log_range
from trainables.settings import Count, NonNegative, Positive, PositiveCount

if TYPE_CHECKING:
    from torch import Tensor

    from trainables.data.dataset import Dataset
    from trainables.packs.pack import Pack
    from trainables.tasks.task import Task


class _Phases(Params):
    """Fine-tuning, which every case has. A case that lacks another phase lacks its parameters."""

    per_member = Params.per_member | {"gamma_max", "gamma", "alpha", "rho", "tau", "n1", "n2", "n3"}

    n3: Count = 20
    tau: Positive = 3e-4
    finetune: Literal["end", "each_epoch"] = "end"

    def length(self, phase: Literal["n1", "n2", "n3"]) -> int:
        return getattr(self, phase, 0)

    def penalty(self, epoch: int) -> float:
        """γ_k."""
        return 0.0


class _Unsupervised(_Phases):
    unsupervised_loss: Literal["infonce", "best-rq", "cpc"] = "infonce"
    temperature: Positive = 0.2
    mask_start: Annotated[Positive, Field(le=1)] = 0.02
    mask_span: PositiveCount = 20
    codes: Annotated[PositiveCount, Field(le=65_536)] = 256

    def lower_loss(self) -> str:
        return self.unsupervised_loss


class PretrainFinetuneParams(_Unsupervised):
    n1: Count = 10
    rho: Positive = 1e-3


class SupervisedParams(_Phases):
    n2: Count = 20
    alpha: Positive = 3e-3


class AlternatingParams(PretrainFinetuneParams, SupervisedParams):
    pass


class JustParams(_Unsupervised, SupervisedParams):
    gamma: NonNegative = 1.0

    def penalty(self, epoch: int) -> float:
        return self.gamma


class BlJustParams(AlternatingParams):
    gamma_max: NonNegative = 2.0

    def penalty(self, epoch: int) -> float:
        return (epoch - 1) * self.gamma_max / self.epochs


class BlJust(Method):
    params: ClassVar[type[Params]] = BlJustParams
    # An early epoch has seen little of γm, and says nothing about the last until the 4th of 18.
    halving: ClassVar[tuple[tuple[float, float], ...]] = ((2 / 9, 1 / 5),)
    late: ClassVar[tuple[str, ...]] = ("tau", "n3")

    def space(self, dataset: Dataset) -> dict[str, Any]:
        space = batches_for(dataset) | {
            "gamma_max": log_range(0.05, 20),
            "gamma": log_range(0.05, 20),
            "alpha": log_range(5e-4, 2e-2),
            "rho": log_range(1e-4, 1e-2),
            "tau": log_range(1e-5, 3e-3),
            "n1": {"low": 0, "high": 20},
            "n2": {"low": 10, "high": 30},
            "n3": {"low": 0, "high": 40},
        }
        if dataset.kind == "audio":
            # The paper's spans of 20 frames would hide half of a short word.
            span = min(max(dataset.typical_frames() // 6, 2), 20)
            space |= {"mask_span": span, "mask_start": round(0.4 / span, 3)}
            space |= {"unsupervised_loss": "best-rq", "alpha": log_range(5e-4, 1e-2)}
            space |= dict.fromkeys(("gamma_max", "gamma"), log_range(0.02, 3))
        return {name: entry for name, entry in space.items() if name in self.params.model_fields}

    def steps(self, params: _Phases) -> int:
        finetunes = params.epochs if params.finetune == "each_epoch" else 1
        return params.epochs * (params.length("n1") + params.length("n2")) + finetunes * params.n3

    def last_epoch(self, params: _Phases) -> int:
        return params.epochs + (params.finetune == "end")

    def rungs(self, params: _Phases) -> list[Rung]:
        trains_phi = params.length("n2") or (params.finetune == "each_epoch" and params.n3)
        return super().rungs(params) if trains_phi else []

    def trunk_epoch(self, params: _Phases) -> int | None:
        return params.epochs if params.finetune == "end" else None

    def train_epoch(self, pack: Pack, task: Task, epoch: int) -> None:
        if epoch <= pack.shared.epochs:
            for live in pack.phase("explore", epoch, [p.length("n1") for p in pack.params]):
                _lower(live, task)
                live.step(live.scalar("rho"))
            self._joint(pack, task, epoch)
        if epoch > pack.shared.epochs or pack.shared.finetune == "each_epoch":
            for live in pack.phase("finetune", epoch, [p.n3 for p in pack.params]):
                _upper(live, task)
                live.step(live.scalar("tau"))

    def _joint(self, pack: Pack, task: Task, epoch: int) -> None:
        # Where γ_k is 0, g isn't evaluated and η must not move, so those members go apart.
        for penalised in (False, True):
            steps = [p.length("n2") * ((p.penalty(epoch) > 0) == penalised) for p in pack.params]
            for live in pack.phase("joint", epoch, steps):
                _upper(live, task)
                if penalised:
                    _lower(live, task, live.tensor([p.penalty(epoch) for p in live.params]))
                live.step(live.scalar("alpha"))
        pack.record("gamma", pack.tensor([p.penalty(epoch) for p in pack.params]))


def _upper(pack: Pack, task: Task) -> None:
    pack.record("supervised_loss", pack.accumulate(task.supervised_loss, task.labeled(pack)))


def _lower(pack: Pack, task: Task, weight: Tensor | None = None) -> None:
    loss = pack.accumulate(task.unsupervised_loss, task.unlabeled(pack), weight)
    pack.record("unsupervised_loss", loss)


class Supervised(BlJust):
    """N1 = 0 and γ = 0."""

    params = SupervisedParams
    uses_unlabeled = False
    # As the usual baseline it is judged later and more gently, and no trial of its budget goes to
    # siblings, since its fine-tuning is only more of the same.
    halving = ((1 / 3, 1 / 3),)
    late = ()

    def space(self, dataset: Dataset) -> dict[str, Any]:
        return super().space(dataset) | {"n2": log_range(4, 80), "weight_decay": log_range(1e-3, 1)}


class PretrainFinetune(BlJust):
    """N2 = 0, so fine-tuning is all the training that φ gets."""

    params = PretrainFinetuneParams

    def space(self, dataset: Dataset) -> dict[str, Any]:
        joint = BlJust().space(dataset)
        longer = {"n1": joint["n2"], "n3": log_range(30, 600), "tau": log_range(2e-4, 2e-2)}
        return super().space(dataset) | longer


class Just(BlJust):
    """N1 = 0 and a constant γ."""

    params = JustParams


class Alternating(BlJust):
    """γ = 0."""

    params = AlternatingParams
