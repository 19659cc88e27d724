"""Defines what the record keeps of a sweep's last step, which chooses the export and scores it."""

from typing import Any, Self

from pydantic import BaseModel

from sweeps.results.summary import Change, Comparison, Gain, Sample, ScoredOn, ZeroShot
from sweeps.store.ranking import Finalist, find_winner
from sweeps.store.record import Record
from trainables.scoring.blend import Blend

BLEND, LABELS_ONLY_BLEND = "blend", "labels-only blend"


class Result(BaseModel):
    """This describes one contender or blend, as it would be exported."""

    blend: Blend | None
    """This is None for transcripts, which have no probabilities to calibrate."""
    members: dict[str, float]
    validation: float
    validation_interval: tuple[float, float]
    tests: list[float]
    """There is a score for each seed, and the first is the export's."""
    test_interval: tuple[float, float] | None
    exported_interval: tuple[float, float] | None
    metrics: dict[str, float]
    samples: list[Sample] = []


class Outcome(BaseModel):
    results: dict[str, Result]
    best: str
    scored_on: ScoredOn
    scored_rows: int
    comparisons: dict[str, Comparison]
    gain: Gain | None
    learned: bool
    commonest_class: str | None
    """This is set if always answering this class has about as low an error as the export."""
    runs: dict[str, list[int]] = {}
    """These are the runs of each method's winner. Once they change, the outcome is out of date."""
    simple_params: dict[str, dict[str, Any]] = {}
    failures: dict[str, str] = {}
    zero_shot: ZeroShot | None = None
    change: Change | None = None

    @classmethod
    def of(cls, record: Record) -> Self | None:
        return cls.model_validate(plain) if (plain := record.get("outcome")) else None

    def is_current(self, record: Record) -> bool:
        winners = (find_winner(record.trials, method) for method in self.runs)
        return all(best and self.result_of(best) for best in winners)

    def result_of(self, best: Finalist) -> Result | None:
        """Return the result of a method's winner, unless it has won since this was recorded."""
        method = best.trial.method
        return self.results.get(method) if self.runs.get(method) == runs_of(best) else None


def runs_of(best: Finalist) -> list[int]:
    return [run.number for run in (*best.runs, *best.finals)]
