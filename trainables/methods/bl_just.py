"""BL-JUST (Cui et al., arXiv 2412.08548) and its four special cases.

Each epoch k explores for N1 steps on the unsupervised loss g at rate ρ, then takes N2 joint steps
on f + γ_k·g at rate α, where γ_k = (k − 1)·γm / K. After epoch K, N3 steps at rate τ fine-tune on
the supervised loss f; they count as epoch K + 1. One optimiser state runs through all phases.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field

from trainables.data.label_prior import labels_are_known
from trainables.methods.base import (
    Method,
    Params,
    Rung,
    common_space,
    cosine,
    epoch_steps,
    log_range,
)
from trainables.settings import Count, Fraction, NonNegative, Positive, PositiveCount

if TYPE_CHECKING:
    from torch import Tensor

    from trainables.data.dataset import Dataset
    from trainables.packs.pack import Pack
    from trainables.tasks.task import Task


class _Phases(Params):
    """Fine-tuning, which every case has. A case that lacks another phase lacks its parameters."""

    per_member = Params.per_member.union(
        {
            "gamma_max",
            "gamma",
            "alpha",
            "rho",
            "tau",
            "n1",
            "n2",
            "n3",
            "balance",
            "confidence_threshold",
        }
    )

    n3: Count = 20
    tau: Positive = 3e-4
    finetune: Literal["end", "each_epoch"] = "end"
    schedule: Literal["constant", "cosine"] = "constant"

    def decay(self, done: float) -> float:
        return cosine(done) if self.schedule == "cosine" else 1.0

    def length(self, phase: Literal["n1", "n2", "n3"]) -> int:
        return getattr(self, phase, 0)

    def first_exploring_epoch(self) -> int:
        """An untrained φ has no labels to give, and learning its guesses can wreck θ for good."""
        return 1 + (self.lower_loss() == "self-labels")

    def penalty(self, epoch: int) -> float:
        """γ_k."""
        return 0.0


class _Unsupervised(_Phases):
    unsupervised_loss: Literal["self-labels", "infonce", "best-rq", "cpc"] = "infonce"
    balance: NonNegative = 3.0
    confidence_threshold: Fraction = 0.55
    temperature: Positive = 0.2
    mask_start: Annotated[Positive, Field(le=1)] = 0.02
    mask_span: PositiveCount = 20
    codes: Annotated[PositiveCount, Field(le=65_536)] = 256

    def lower_loss(self) -> str:
        return self.unsupervised_loss


class _Exploring(_Unsupervised):
    n1: Count = 10
    rho: Positive = 1e-3


class PretrainFinetuneParams(_Exploring):
    # Self-labels would come from a φ that has seen no label.
    unsupervised_loss: Literal["infonce", "best-rq", "cpc"] = "infonce"


class SupervisedParams(_Phases):
    n2: Count = 20
    alpha: Positive = 3e-3


class AlternatingParams(_Exploring, SupervisedParams):
    pass


class JustParams(_Unsupervised, SupervisedParams):
    gamma: NonNegative = 1.0

    def penalty(self, epoch: int) -> float:
        return self.gamma


class BlJustParams(AlternatingParams):
    gamma_max: NonNegative = 2.0

    def penalty(self, epoch: int) -> float:
        return (epoch - 1) * self.gamma_max / self.epochs


_BY_KIND: dict[str, dict[str, Any]] = {
    "table": {
        "gamma_max": log_range(0.3, 10),
        "alpha": log_range(3e-3, 2e-2),
        "rho": log_range(1e-3, 1e-2),
        "balance": log_range(0.3, 10),
        "weight_decay": 0.1,
        "confidence_threshold": 0.35,
    },
    "image": {
        "gamma_max": log_range(0.7, 3),
        "alpha": log_range(2e-3, 8e-3),
        "rho": log_range(5e-4, 5e-3),
        "balance": log_range(1, 10),
        "weight_decay": 0.2,
    },
    "audio": {
        "gamma_max": log_range(0.7, 4),
        "alpha": log_range(1.5e-3, 6e-3),
        "rho": log_range(3e-4, 3e-3),
        "balance": log_range(3, 20),
        "weight_decay": 0.05,
    },
}


class BlJust(Method):
    params: ClassVar[type[Params]] = BlJustParams
    # An early epoch has seen little of γm, and can say little about the last until the 4th of 18.
    halving: ClassVar[tuple[tuple[float, float], ...]] = ((2 / 9, 1 / 5),)
    late: ClassVar[tuple[str, ...]] = ("tau", "n3")

    def space(self, dataset: Dataset) -> dict[str, Any]:
        # A table's step costs little, and its trials of unlike lengths pack well.
        shortest, longest = (1, 2) if dataset.kind == "table" else (0.9, 1.2)
        space: dict[str, Any] = common_space(dataset) | {
            "schedule": "cosine",
            "tau": log_range(1e-5, 1e-3),
            "n1": {"low": 0, "high": epoch_steps(dataset, 0.2)},
            "n2": {"low": epoch_steps(dataset, shortest), "high": epoch_steps(dataset, longest)},
            "n3": {"low": 0, "high": 40},
        }
        space |= _BY_KIND[dataset.kind]
        space["balance"] = space["balance"] | {"when": {"unsupervised_loss": "self-labels"}}
        if dataset.kind == "audio":
            # The paper's spans of 20 frames would hide half of a short word.
            span = min(max(dataset.typical_frames() // 6, 2), 20)
            space |= {"mask_span": span, "mask_start": round(0.4 / span, 3)}
        if labels_are_known(dataset):
            space |= {"unsupervised_loss": "self-labels"}
        else:
            space |= {"unsupervised_loss": "best-rq", "gamma_max": log_range(0.02, 3)}
        space["gamma"] = log_range(space["gamma_max"]["low"] / 4, space["gamma_max"]["high"])
        return {name: entry for name, entry in space.items() if name in self.params.model_fields}

    def steps(self, params: _Phases) -> int:
        finetunes = params.epochs if params.finetune == "each_epoch" else 1
        explores = params.epochs + 1 - params.first_exploring_epoch()
        joint = params.epochs * params.length("n2")
        return explores * params.length("n1") + joint + finetunes * params.n3

    def last_epoch(self, params: _Phases) -> int:
        return params.epochs + (params.finetune == "end")

    def rungs(self, params: _Phases) -> list[Rung]:
        trains_phi = params.length("n2") or (params.finetune == "each_epoch" and params.n3)
        return super().rungs(params) if trains_phi else []

    def trunk_epoch(self, params: _Phases) -> int | None:
        return params.epochs if params.finetune == "end" else None

    def train_epoch(self, pack: Pack, task: Task, epoch: int) -> None:
        if epoch <= pack.shared.epochs:
            decay = pack.shared.decay((epoch - 1) / pack.shared.epochs)
            explores = epoch >= pack.shared.first_exploring_epoch()
            for live in pack.phase(
                "explore", epoch, [p.length("n1") * explores for p in pack.params]
            ):
                _lower(live, task)
                live.step(live.scalar("rho") * decay)
            self._joint(pack, task, epoch, decay)
        if epoch > pack.shared.epochs or pack.shared.finetune == "each_epoch":
            for step, live in enumerate(pack.phase("finetune", epoch, [p.n3 for p in pack.params])):
                _upper(live, task)
                live.step(live.tensor([p.tau * p.decay(step / p.n3) for p in live.params]))

    def _joint(self, pack: Pack, task: Task, epoch: int, decay: float) -> None:
        # Where γ_k is 0, g isn't evaluated and η must not move, so those members go apart.
        for penalised in (False, True):
            steps = [p.length("n2") * ((p.penalty(epoch) > 0) == penalised) for p in pack.params]
            for live in pack.phase("joint", epoch, steps):
                if penalised:
                    _both(live, task, live.tensor([p.penalty(epoch) for p in live.params]))
                else:
                    _upper(live, task)
                live.step(live.scalar("alpha") * decay)
        pack.record("gamma", pack.tensor([p.penalty(epoch) for p in pack.params]))


def _upper(pack: Pack, task: Task) -> None:
    pack.record("supervised_loss", pack.accumulate(task.supervised_loss, task.labeled(pack)))


def _lower(pack: Pack, task: Task, weight: Tensor | None = None) -> None:
    g = task.lower_loss(pack.shared)
    loss = pack.accumulate(lambda p, piece: g.loss(p, task, piece), g.batch(pack, task), weight)
    pack.record("unsupervised_loss", loss)


def _both(pack: Pack, task: Task, gamma: Tensor) -> None:
    """f + γ·g. Where g is f on other targets, one pass may serve both batches."""
    lower = task.lower_loss(pack.shared)
    if not (lower.is_supervised and pack.layout.independent_examples) or pack.shared.micro_batch:
        _upper(pack, task)
        _lower(pack, task, gamma)
        return
    f, g = task.supervised_losses(pack, task.labeled(pack), lower.batch(pack, task))
    pack.backward(f.addcmul(gamma, g))
    pack.record("supervised_loss", f)
    pack.record("unsupervised_loss", g)


class Supervised(BlJust):
    """N1 = 0 and γ = 0."""

    params = SupervisedParams
    uses_unlabeled = False
    # As the usual baseline it is judged later and more gently, and no trial of its budget goes to
    # siblings, since its fine-tuning is only more of the same.
    halving = ((1 / 3, 1 / 3),)
    late = ()

    def space(self, dataset: Dataset) -> dict[str, Any]:
        # Few rows or images are soon overfitted, while CTC goes on gaining.
        ends = {"table": (0.1, 4), "image": (0.25, 1.5), "audio": (1, 3)}[dataset.kind]
        n2 = log_range(*(epoch_steps(dataset, end) for end in ends))
        return super().space(dataset) | {"n2": n2, "weight_decay": log_range(0.01, 1)}


class PretrainFinetune(BlJust):
    """N2 = 0, so fine-tuning is all the training that φ gets."""

    params = PretrainFinetuneParams

    def space(self, dataset: Dataset) -> dict[str, Any]:
        joint, alone = BlJust().space(dataset), Supervised().space(dataset)["n2"]
        epochs = self.params().epochs
        return super().space(dataset) | {
            "unsupervised_loss": ["best-rq", "cpc"] if dataset.kind == "audio" else "infonce",
            "n1": joint["n2"],
            "rho": joint["alpha"],
            "n3": log_range(epochs * alone["low"], epochs * alone["high"]),
            "tau": log_range(joint["alpha"]["low"] / 3, joint["alpha"]["high"]),
        }


class Just(BlJust):
    """N1 = 0 and a constant γ."""

    params = JustParams


class Alternating(BlJust):
    """γ = 0."""

    params = AlternatingParams
