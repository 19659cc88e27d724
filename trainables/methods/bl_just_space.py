"""This module holds the settings of BL-JUST's unsupervised losses, and its default search space."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from trainables.data.dataset import Dataset
from trainables.data.label_prior import labels_are_known
from trainables.errors import InputError
from trainables.methods.base import Params, common_space, epoch_steps, log_range
from trainables.methods.speech_space import WITH_SELF_LABELS, speech_space
from trainables.settings import Fraction, NonNegative, Positive, PositiveCount


class LowerLossParams(Params):
    per_member = Params.per_member | {
        "balance",
        "confidence_threshold",
        "forest_weight",
        "acoustic_weight",
    }
    inherited_if_chosen = frozenset({"unsupervised_loss"})
    inherited = Params.inherited | {"temperature", "mask_start", "mask_span", "codes"}

    unsupervised_loss: Literal[
        "self-labels", "infonce", "best-rq", "cpc", "self-labels+best-rq", "self-labels+cpc"
    ] = "infonce"
    balance: NonNegative = 3.0
    confidence_threshold: Fraction = 0.55
    forest_weight: Fraction = 0.0
    teacher_decay: Fraction = 0.0
    acoustic_weight: NonNegative = 0.1
    temperature: Positive = 0.2
    mask_start: Annotated[Positive, Field(le=1)] = 0.02
    mask_span: PositiveCount = 20
    codes: Annotated[PositiveCount, Field(le=65_536)] = 256

    def keeps_average(self) -> bool:
        return self.teacher_decay > 0 and "self-labels" in self.unsupervised_loss

    def lower_problem(self, task: Any) -> Any:
        """Return what defines g and η. It is imported here because it needs PyTorch."""
        from trainables.methods.lower_problem import LowerProblem

        return LowerProblem(self.unsupervised_loss, task)


def check_lower_losses(losses: Sequence[str], has_frames: bool) -> None:
    for loss in losses:
        if loss.endswith(("best-rq", "cpc")) and not has_frames:
            raise InputError(
                f"params.unsupervised_loss: {loss} needs audio, and a model that returns frames. "
                "Use infonce."
            )


_BY_PROFILE: dict[str, dict[str, Any]] = {
    "table": {
        "gamma_max": log_range(1, 8),
        "alpha": log_range(3e-3, 2e-2),
        "rho": log_range(1e-3, 1e-2),
        "balance": log_range(0.3, 10),
        "weight_decay": log_range(0.1, 1.5),
        "forest_weight": {"low": 0, "high": 0.8, "when": {"unsupervised_loss": "self-labels"}},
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
    "features": {
        "alpha": log_range(1.5e-3, 4e-3),
        "rho": log_range(5e-4, 2e-3),
        # More would force the pool into the proportions of a few labels, which are only rough.
        "balance": log_range(1.5, 3.5),
        "weight_decay": log_range(1, 5),
        "confidence_threshold": 0.4,
    },
    "finetuned": {
        "gamma_max": log_range(0.5, 3),
        "alpha": log_range(1e-3, 4e-3),
        "rho": log_range(3e-4, 2e-3),
        "balance": log_range(1, 10),
        "clip_norm": 1.0,
    },
}
_TABLE_STARTS = [
    {"gamma_max": 3.0, "rho": 3e-3, "balance": 2.0, "n1": 5, "tau": 1e-4} | own
    for own in (
        {"noise": 0.06, "forest_weight": 0.5, "weight_decay": 0.4, "alpha": 8e-3},
        {"noise": 0.2, "forest_weight": 0.5, "weight_decay": 1.0, "alpha": 1e-2},
        {"noise": 0.12, "forest_weight": 0.1, "weight_decay": 0.2, "alpha": 6e-3},
    )
]


def good_starts(dataset: Dataset) -> list[dict[str, Any]]:
    if dataset.profile == "table":
        return [start | {"n2": epoch_steps(dataset, 0.7)} for start in _TABLE_STARTS]
    if dataset.profile != "audio":
        return []
    # On clips, settings that explore much and balance firmly have half the error of the rest.
    steps = {"n1": epoch_steps(dataset, 0.17), "n2": epoch_steps(dataset)}
    return [steps | {"gamma_max": 2.3, "alpha": 5.2e-3, "rho": 2.2e-3, "balance": 9.0, "tau": 1e-4}]


def default_space(dataset: Dataset) -> dict[str, Any]:
    space = _space_of_labels(dataset) if labels_are_known(dataset) else speech_space(dataset)
    if dataset.profile in ("audio", "frames"):
        # The paper's spans of 20 frames would hide half of a short word.
        span = min(max(dataset.typical_frames() // 6, 2), 20)
        space |= {"mask_span": span, "mask_start": round(0.4 / span, 3)}
    return space


def _table_epochs(dataset: Dataset) -> int:
    """A few hundred labels have taught a network nearly all they can in about 500 steps.

    A small table's short epochs take more to get there, and more labels take longer to learn.
    """
    wanted = max(700 / epoch_steps(dataset), 0.4 * math.sqrt(len(dataset.labeled)))
    return min(max(math.ceil(wanted), 9), 18)


def _space_of_labels(dataset: Dataset) -> dict[str, Any]:
    shortest, longest = (0.5, 0.9) if dataset.has_rows else (0.9, 1.2)
    space: dict[str, Any] = common_space(dataset) | {
        "unsupervised_loss": "self-labels",
        "schedule": "cosine",
        "tau": log_range(1e-5, 1e-3),
        "n1": {"low": 0, "high": epoch_steps(dataset, 0.2)},
        "n2": {"low": epoch_steps(dataset, shortest), "high": epoch_steps(dataset, longest)},
        "n3": {"low": 0, "high": 40},
    }
    space |= _BY_PROFILE["audio" if dataset.profile == "frames" else dataset.profile]
    if dataset.profile == "table":
        space["epochs"] = _table_epochs(dataset)
    space["balance"] = space["balance"] | {"when": WITH_SELF_LABELS}
    if dataset.profile == "features":
        # The network soon learns a small pool's guesses by heart, wrong ones included.
        size = min(max(len(dataset.unlabeled) / 2000, 0.05), 1)
        space["gamma_max"] = log_range(round(1.3 * size**1.5, 2), round(3.5 * size, 2))
    space["gamma"] = log_range(space["gamma_max"]["low"] / 4, space["gamma_max"]["high"])
    return space
