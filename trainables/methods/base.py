"""This module defines the interface of a method, whose own file need not import PyTorch."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from trainables.errors import InputError
from trainables.settings import Count, Fraction, NonNegative, Positive, PositiveCount, Settings

if TYPE_CHECKING:
    from torch import nn

    from trainables.data.dataset import Dataset
    from trainables.packs.pack import Pack
    from trainables.tasks.task import Task


def cosine(progress: float) -> float:
    """Return a cosine decay factor that falls from 1 to 0 as ``progress`` goes from 0 to 1."""
    return (1 + math.cos(math.pi * progress)) / 2


class Params(Settings):
    """Every method takes these parameters. docs/methods.md explains each."""

    per_member: ClassVar[frozenset[str]] = frozenset(
        {"weight_decay", "warmup_steps", "clip_norm", "noise"}
    )
    """Members of one pack may differ in these parameters, and share all others."""
    inherited: ClassVar[frozenset[str]] = frozenset(
        {"epochs", "labeled_batch", "unlabeled_batch", "precision", "micro_batch"}
        | {"augment", "noise", "flip", "label_smoothing", "warmup_steps", "clip_norm"}
    )
    """When the method is a baseline, it copies these from the main method's search space."""
    inherited_if_chosen: ClassVar[frozenset[str]] = frozenset()
    """A baseline copies these too, but only if the user changed them to values that it accepts."""
    learning_rates: ClassVar[tuple[str, ...]] = ("lr",)
    """A baseline's ranges for these learning rates are widened to include the user's."""
    epoch_lengths: ClassVar[tuple[str, ...]] = ("steps_per_epoch",)
    """These count steps per epoch. A baseline scales them with the user's training length."""
    trial_lengths: ClassVar[tuple[str, ...]] = ()
    """These count steps that a trial takes only once. A baseline scales them in the same way."""

    epochs: PositiveCount = 18
    labeled_batch: PositiveCount = 32
    unlabeled_batch: PositiveCount = 96
    optimizer: Literal["adamw", "sgd", "nesterov"] = "adamw"
    weight_decay: NonNegative = 0.01
    warmup_steps: Count = 0
    clip_norm: NonNegative = 0.0
    precision: Literal["float32", "float64", "bfloat16"] = "float32"
    micro_batch: PositiveCount | None = None
    augment: NonNegative = 1.0
    noise: NonNegative = 0.4
    flip: bool = False
    label_smoothing: Fraction = 0.0

    def keeps_average(self) -> bool:
        """Return whether these parameters need a moving average, if the method doesn't always."""
        return False

    def scores_average(self) -> bool:
        """Return whether the moving average of the weights is what is scored and exported."""
        return False


class CosineParams(Params):
    """These parameters suit a method with one cosine-decayed learning rate and equal epochs."""

    per_member = Params.per_member | {"lr"}

    optimizer: Literal["adamw", "sgd", "nesterov"] = "nesterov"
    weight_decay: NonNegative = 5e-4
    lr: Positive = 0.1
    steps_per_epoch: PositiveCount = 30

    def decay(self, epoch: int, step: int) -> float:
        return cosine((epoch - 1 + step / self.steps_per_epoch) / self.epochs)


@dataclass(frozen=True)
class Rung:
    """After ``epoch``, only the best fraction ``kept`` of the trials go on training."""

    epoch: int
    kept: float


class Method(ABC):
    """A method is a training algorithm, written once for a pack of any size on any device."""

    params: ClassVar[type[Params]]
    uses_unlabeled: ClassVar[bool] = True
    needs_classes: ClassVar[str] = ""
    """If the method can't learn from transcripts, this tells the user why."""
    keeps_average: ClassVar[bool] = False
    """If true, packs keep a moving average of the weights, which `Pack.update_average` updates."""
    halving: ClassVar[tuple[tuple[float, float], ...]] = ((2 / 9, 1 / 2), (4 / 9, 1 / 2))
    """Each pair gives a rung's position as a fraction of the epochs, and the fraction it keeps."""
    after_trunk: ClassVar[tuple[str, ...]] = ()
    """These per-member parameters act only after `trunk_epoch`, so siblings may differ in them."""

    @abstractmethod
    def space(self, dataset: Dataset) -> dict[str, Any]:
        """Return the default search space for this data, in the form of a spec's ``params``."""

    def starts(self, dataset: Dataset) -> list[dict[str, Any]]:
        """Return settings that did well on other data of this kind, which a search tries first."""
        return []

    @abstractmethod
    def steps(self, params: Any) -> int:
        """Return the number of training steps in a whole trial."""

    @abstractmethod
    def train_epoch(self, pack: Pack, task: Task, epoch: int) -> None:
        """Train every member through ``epoch``, counted from 1, in loops over `Pack.phase`."""

    def check(
        self, dataset: Dataset, options: Callable[[str], Sequence[Any]], has_frames: bool
    ) -> None:
        """Raise `InputError` if some of a parameter's ``options`` can't train on this data.

        ``has_frames`` says whether every model in the space returns a sequence of frames.
        """
        return

    def reads_unlabeled(self, params: Any) -> bool:
        """Return whether a trial with these parameters learns from the unlabelled data at all."""
        return self.uses_unlabeled

    def unsupervised_head(self, task: Task, params: Any, features: int) -> nn.Module | None:
        """Build the head η, if the method has one."""
        return None

    def last_epoch(self, params: Any) -> int:
        return int(params.epochs)

    def rungs(self, params: Any) -> list[Rung]:
        """Return the rungs at which a trial may be pruned. None comes before the end of epoch 2."""
        by_epoch = {
            max(math.ceil(round(part * params.epochs, 9)), 2): kept for part, kept in self.halving
        }
        return [Rung(epoch, kept) for epoch, kept in by_epoch.items() if epoch < params.epochs]

    def trunk_epoch(self, params: Any) -> int | None:
        return None


def common_space(dataset: Dataset) -> dict[str, Any]:
    """Return the search space entries that suit this kind of data under any method."""
    space: dict[str, Any] = {} if dataset.transcribe else {"label_smoothing": 0.1}
    batches: dict[str, dict[str, Any]] = {
        "table": {"labeled_batch": 64, "unlabeled_batch": 128, "noise": log_range(0.03, 0.8)},
        "image": {"unlabeled_batch": 64, "warmup_steps": 20},
        "audio": {"labeled_batch": 16, "unlabeled_batch": 32, "warmup_steps": 20, "clip_norm": 5.0},
        "features": {"labeled_batch": 64, "unlabeled_batch": 128, "noise": log_range(0.45, 0.9)},
        "finetuned": {"labeled_batch": 16, "unlabeled_batch": 32, "warmup_steps": 20, "epochs": 6},
    }
    batches["frames"] = batches["audio"]
    if dataset.profile == "table" and dataset.encoding:
        batches["table"]["noise"] = log_range(0.25, 0.8)
    return space | batches[dataset.profile]


def check_forest(weights: Sequence[float], dataset: Dataset) -> None:
    if any(weights) and not dataset.has_rows:
        raise InputError("params.forest_weight: needs a table, or a frozen encoder's features.")


def epoch_steps(dataset: Dataset, times: float = 1.0) -> int:
    """Return a default number of steps per epoch, which grows as the data size's square root."""
    examples = len(dataset.labeled) + len(dataset.unlabeled)
    # Features are regularised by noise, which takes many cheap steps however few the rows are.
    fewest = 70 if dataset.profile == "features" else 10
    return math.ceil(times * min(max(math.sqrt(examples), fewest), 300))


def log_range(low: float, high: float) -> dict[str, Any]:
    return {"low": low, "high": high, "log": True}
