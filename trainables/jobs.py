"""What a worker is asked to do, and what it answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

from numpy.typing import NDArray

from trainables.storage import StoragePath

Curve = dict[int, dict[str, float]]
"""Named values by epoch."""
AnyFolder = TypeVar("AnyFolder", Path, StoragePath)


@dataclass(frozen=True)
class Score:
    """Per example, so that every metric is ``mistakes.sum() / sizes.sum()``."""

    mistakes: NDArray[Any]
    sizes: NDArray[Any]
    loss: float

    @property
    def value(self) -> float:
        return float(self.mistakes.sum() / self.sizes.sum())


@dataclass(frozen=True, repr=False)
class Job:
    """Trials to train as one pack, each from its checkpoint if it has one."""

    method: str
    model: Mapping[str, Any]
    seed: int
    metric: str
    members: Mapping[int, Mapping[str, Any]]
    """Each trial's parameters, by its number. They differ only in per-member ones."""
    test: bool = False
    """Whether to score the test split at the end."""
    until: int | None = None
    """The epoch after which to pause, if not the last."""

    def __repr__(self) -> str:
        return f"Job({self.method}, trials {list(self.members)})"


@dataclass(frozen=True)
class Progress:
    trial: int
    state: Literal["running", "paused", "done", "diverged", "raised"]
    curve: Curve = field(default_factory=dict)
    """The epochs not reported before."""
    steps: int = 0
    seconds: float = 0.0
    """The trial's share of its packs' time."""
    reason: str = ""
    traceback: str = ""
    test: Score | None = None


def checkpoint_path(folder: AnyFolder, trial: int) -> AnyFolder:
    return folder / f"{trial}.safetensors"
