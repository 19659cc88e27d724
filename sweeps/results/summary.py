"""Defines a sweep's outcome, which ``summary.json`` stores and Python callers receive."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from trainables.errors import TrainingFailed

Status = Literal["running", "finished", "stopped", "failed"]
ScoredOn = Literal["test", "out-of-fold", "validation"]


class Winner(BaseModel, frozen=True):
    """Describes a method's best trial. Lower scores are better, and test scores come at the end.

    ``test`` is a mean over fresh seeds. So is ``validation``, unless it is out-of-fold.
    """

    trial: int
    params: dict[str, Any]
    validation: float
    test: float | None = None
    test_interval: tuple[float, float] | None = None
    test_exported: float | None = None
    metrics: dict[str, float] = {}
    """These are the exported run's, as `Export.metrics` are."""
    exported_trial: int
    """This run's weights are exported. It is the first of those that were tested."""
    seeds: list[int]
    confirmations: int | None = None
    """This many runs on folds or fresh seeds confirmed it."""
    failed_seeds: int
    """It failed on this many fresh seeds, which its means therefore leave out."""
    unconfirmed_leader: int | None
    """This later trial leads the search, but there was no time to confirm it."""
    edges: dict[str, str]
    """These parameters lie at the low or high end of their range."""
    trials: dict[str, int]


class Comparison(BaseModel, frozen=True):
    """Compares two scores. ``gain`` is a rival's score minus that of the sweep's method."""

    gain: float
    interval: tuple[float, float]
    seeds: int
    outcome: Literal["better", "worse", "unclear"]
    doubt: Literal["interval", "one seed", "failed seeds", "no test"] | None = None
    """This is the reason why the outcome is unclear."""


class Gain(Comparison, frozen=True):
    """Compares the strongest contender that used unlabelled data with the strongest that didn't."""

    contender: str
    rival: str
    score: float
    rival_score: float


class Change(BaseModel, frozen=True):
    """Compares the export with another sweep's, on the examples that both held out.

    The interval is of these two models, so it leaves out the luck of training.
    """

    sweep: str
    examples: int
    score: float
    other_score: float
    gain: float
    interval: tuple[float, float]
    outcome: Literal["better", "worse", "unclear"]


class SimpleModel(BaseModel, frozen=True):
    params: dict[str, Any]
    validation: float
    test: float | None
    test_interval: tuple[float, float] | None


class Sample(BaseModel, frozen=True):
    reference: str
    hypothesis: str
    wer: float


class Export(BaseModel, frozen=True):
    """Describes the model in ``best/``, which is the best of all that the sweep tried."""

    name: str
    """This is a method, a simple model, or ``blend``."""
    members: dict[str, float]
    """Each member has this share of the influence on its answers."""
    labels: int
    """It learned from this many labels."""
    validation: float
    validation_interval: tuple[float, float]
    test: float | None
    test_interval: tuple[float, float] | None
    scored_on: ScoredOn
    """This says where ``metrics`` and the verdict come from."""
    metrics: dict[str, float]
    """These are as they are usually given, so a higher ``f1`` or ``auc`` is better."""
    positive: str | None = None
    """Of two classes, ``f1`` is about this one."""
    learned: bool
    samples: list[Sample] = []
    """These are some of its transcripts, from the worst to the best."""


class ZeroShot(BaseModel, frozen=True):
    """Scores the encoder's own transcripts, and the export's, on a sample of the held-out clips."""

    encoder: str
    clips: int
    score: float
    export_score: float
    is_better: bool
    """If this is true, it beats the export beyond the paired interval."""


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
    planned_trials: int | None = None
    """This is the spec's ``search.trials``."""
    ended_by: Literal["settled", "time limit"] | None = None
    """This says why the search drew fewer than that."""
    trial_length: float = 1.0
    """A time limit shortened a method's winner to as little as this fraction of its steps."""
    best: Winner | None
    baselines: dict[str, Winner]
    simple_models: dict[str, SimpleModel] = {}
    export: Export | None = None
    zero_shot: ZeroShot | None = None
    change: Change | None = None
    """This compares the export with that of the sweep's warm start."""
    comparisons: dict[str, Comparison]
    unlabeled_gain: Gain | None = None
    labels: dict[str, int]
    verdict: str | None
    mlflow_run_id: str | None
    mlflow_experiment_id: str | None
    storage: str | None
    folder: Path

    def __fspath__(self) -> str:
        """A summary stands for its sweep wherever a sweep's folder is taken."""
        return str(self.folder)

    def _repr_html_(self) -> str:
        from dashboards.notebook import summary_html

        return summary_html(self.model_dump(mode="json"))


class SweepFailed(TrainingFailed):
    """The sweep could not go on, or gave no usable trial."""

    def __init__(self, summary: Summary) -> None:
        super().__init__(summary.error)
        self.summary = summary
