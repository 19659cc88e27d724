"""Defines a sweep's outcome, which ``summary.json`` stores and Python callers receive."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from trainables.errors import TrainingFailed

Status = Literal["running", "finished", "stopped", "failed"]


class Winner(BaseModel, frozen=True):
    """Describes a method's best trial. Scores are error rates, and test scores come at the end.

    After confirmation, ``validation`` and ``test`` are means over the fresh seeds.
    """

    trial: int
    params: dict[str, Any]
    validation: float
    test: float | None = None
    test_interval: tuple[float, float] | None = None
    test_exported: float | None = None
    exported_trial: int
    """This run's weights are exported. It is the first confirmation run, or else the trial."""
    seeds: list[int]
    failed_seeds: int
    """It failed on this many fresh seeds, which its means therefore leave out."""
    unconfirmed_leader: int | None
    """This later trial leads the search, but there was no time to confirm it."""
    edges: dict[str, str]
    """These parameters lie at the low or high end of their range."""
    trials: dict[str, int]


class Comparison(BaseModel, frozen=True):
    """Compares test errors. ``gain`` is a baseline's error minus that of the sweep's method."""

    gain: float
    interval: tuple[float, float]
    seeds: int
    outcome: Literal["better", "worse", "unclear"]


class Summary(BaseModel, frozen=True):
    format_version: int
    id: str
    name: str
    method: str
    status: Status
    error: str | None
    metric: str
    seconds: float
    trials: dict[str, int]
    """This counts the search trials of the sweep's own method, by state."""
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
