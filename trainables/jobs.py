"""This module defines the jobs that a worker is given, and the progress that it reports."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

from trainables.data.folds import HeldOut
from trainables.scoring.metrics import Score
from trainables.storage import StoragePath

Curve = dict[int, dict[str, float]]
"""A curve maps each epoch to its metrics by name."""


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
    """If true, the last report has each example's score, on the held-out and the test rows."""
    until: int | None = None
    """If this is set, training pauses after this epoch."""
    held_out: HeldOut = True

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
    validation: Score | None = None
    test: Score | None = None


@dataclass(frozen=True)
class SimpleJob:
    """This job tunes one simple model, on the inputs that ``model`` is given."""

    name: str
    model: Mapping[str, Any]
    folds: int


@dataclass(frozen=True)
class Fitted:
    """This reports a simple model's log-probabilities, or else the reason why it failed."""

    name: str
    params: Mapping[str, Any] = field(default_factory=dict)
    seconds: float = 0.0
    held_out: NDArray[Any] | None = None
    test: NDArray[Any] | None = None
    reason: str = ""


@dataclass(frozen=True)
class TimingJob:
    """This job times a few steps of ``job``'s pack, and keeps nothing that it trains."""

    job: Job

    @property
    def model(self) -> Mapping[str, Any]:
        return self.job.model


@dataclass(frozen=True)
class Pace:
    """This says how many seconds a method's work takes on one worker."""

    step: float
    """A step of one trial takes this long, with validation spread over the steps."""
    further_member: float
    """Each further trial in its pack adds this much to a step."""
    scoring: float = 0.0
    """Scoring one run on the held-out and the test rows takes this long."""

    def seconds(self, members: float, steps: float) -> float:
        return steps * (self.step + self.further_member * (members - 1))


AnyJob = Job | SimpleJob | TimingJob


def checkpoint_path[Folder: (Path, StoragePath)](folder: Folder, trial: int | str) -> Folder:
    return folder / f"{trial}.safetensors"
