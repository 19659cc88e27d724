"""A sweep's outcome, as ``summary.json`` holds it and Python callers get it."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

Status = Literal["running", "finished", "stopped", "failed"]


class Winner(BaseModel):
    """A method's best trial. Scores are error rates; the test ones come once the search ends."""

    model_config = ConfigDict(frozen=True)

    trial: int
    params: dict[str, Any]
    validation: float
    test: float | None = None
    test_interval: tuple[float, float] | None = None
    test_exported: float | None = None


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
    best: Winner | None
    baselines: dict[str, Winner]
    mlflow_run_id: str | None
    folder: Path


class SweepFailed(RuntimeError):
    """The sweep could not go on, or gave no usable trial."""

    def __init__(self, summary: Summary) -> None:
        super().__init__(summary.error)
        self.summary = summary
