"""A sweep's outcome, as ``summary.json`` holds it and Python callers get it."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from trainables.errors import TrainingFailed

Status = Literal["running", "finished", "stopped", "failed"]


class Winner(BaseModel):
    """A method's best trial. Scores are error rates; the test ones come once the search ends.

    After confirmation ``validation`` and ``test`` are means over the fresh seeds.
    """

    model_config = ConfigDict(frozen=True)

    trial: int
    params: dict[str, Any]
    validation: float
    test: float | None = None
    test_interval: tuple[float, float] | None = None
    test_exported: float | None = None
    exported_trial: int
    """The run whose weights are kept: the first fresh seed's, or the trial itself."""
    seeds: list[int]
    failed_seeds: int
    """Fresh seeds on which it failed, and which its means therefore leave out."""
    unconfirmed_leader: int | None
    """A later trial that leads the search, but that there was no time to confirm."""
    edges: dict[str, str]
    """The parameters at the low or high end of their range."""
    trials: dict[str, int]


class Comparison(BaseModel):
    """The sweep's method against a baseline. ``gain`` is the baseline's test error less its own."""

    model_config = ConfigDict(frozen=True)

    gain: float
    interval: tuple[float, float]
    seeds: int
    outcome: Literal["better", "worse", "unclear"]


class Summary(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: int
    id: str
    name: str
    method: str
    status: Status
    error: str | None
    metric: str
    seconds: float
    trials: dict[str, int]
    """The method's own search trials, by state."""
    best: Winner | None
    baselines: dict[str, Winner]
    comparisons: dict[str, Comparison]
    labels: dict[str, int]
    verdict: str | None
    mlflow_run_id: str | None
    mlflow_experiment_id: str | None
    storage: str | None
    folder: Path


class SweepFailed(TrainingFailed):
    """The sweep could not go on, or gave no usable trial."""

    def __init__(self, summary: Summary) -> None:
        super().__init__(summary.error)
        self.summary = summary
