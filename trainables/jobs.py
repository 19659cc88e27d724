"""This module defines the jobs that a worker is given, and the progress that it reports."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

from numpy.typing import NDArray

from trainables.storage import StoragePath

Curve = dict[int, dict[str, float]]
"""A curve maps each epoch to its metrics by name."""
AnyFolder = TypeVar("AnyFolder", Path, StoragePath)


@dataclass(frozen=True)
class Score:
    """A score is kept per example, so that every metric is ``mistakes.sum() / sizes.sum()``."""

    mistakes: NDArray[Any]
    sizes: NDArray[Any]
    loss: float

    @property
    def value(self) -> float:
        return float(self.mistakes.sum() / self.sizes.sum())


@dataclass(frozen=True, repr=False)
class Job:
    """A job lists trials to train as one pack, each from its checkpoint if it has one."""

    method: str
    model: Mapping[str, Any]
    seed: int
    metric: str
    members: Mapping[int, Mapping[str, Any]]
    """This maps trial numbers to parameters. Only the per-member parameters may differ."""
    test: bool = False
    """If true, the test split is scored at the end."""
    until: int | None = None
    """If this is set, training pauses after this epoch."""

    def __repr__(self) -> str:
        return f"Job({self.method}, trials {list(self.members)})"


@dataclass(frozen=True)
class Progress:
    trial: int
    state: Literal["running", "paused", "done", "diverged", "raised"]
    curve: Curve = field(default_factory=dict)
    """This holds only the epochs that have not been reported before."""
    steps: int = 0
    seconds: float = 0.0
    """This is the trial's training time. A pack's time is divided equally among its members."""
    reason: str = ""
    traceback: str = ""
    test: Score | None = None


def checkpoint_path(folder: AnyFolder, trial: int) -> AnyFolder:
    return folder / f"{trial}.safetensors"
