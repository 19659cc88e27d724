"""Defines the data about a sweep that the report is drawn from."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rapidfuzz.distance import Levenshtein

from dashboards.text import metric_name, score_text

EXPORT = "the export"


@dataclass(frozen=True)
class Axis:
    """An axis is a searched parameter, which is either a range or a choice of ``options``."""

    name: str
    low: float = 0
    high: float = 1
    log: bool = False
    options: Sequence[Any] = ()
    when: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    def is_active(self, params: Mapping[str, Any]) -> bool:
        return all(params.get(name) in values for name, values in self.when.items())

    def position(self, value: Any) -> float:
        """Return the position of ``value`` along the axis, from 0 to 1."""
        if self.options:
            return self.options.index(value) / max(len(self.options) - 1, 1)
        low, high, value = (math.log(v) if self.log else v for v in (self.low, self.high, value))
        return min(max((value - low) / (high - low), 0), 1)


@dataclass(frozen=True)
class Row:
    number: int
    method: str
    role: str
    state: str
    value: float | None
    seconds: float
    ended: float | None
    params: Mapping[str, Any]
    curve: Mapping[int, Mapping[str, float]]
    reason: str


@dataclass(frozen=True)
class Sweep:
    summary: Mapping[str, Any]
    """This holds the contents of ``summary.json``."""
    source: str
    fingerprint: str
    model: Mapping[str, Any]
    reading: Sequence[str]
    """These lines say how the data was read."""
    notes: Sequence[str]
    axes: Sequence[Axis]
    trials: Sequence[Row]
    ranked: Sequence[Row]
    """These are the method's search trials that have a score, best first."""
    importance: Mapping[str, float]

    @property
    def metric(self) -> str:
        return metric_name(self.summary["metric"])

    @property
    def winners(self) -> dict[str, Mapping[str, Any]]:
        """Return each method's winner, with the sweep's own method first."""
        own = {self.summary["method"]: self.summary["best"]} if self.summary["best"] else {}
        return own | self.summary["baselines"]

    @property
    def contenders(self) -> dict[str, Mapping[str, Any]]:
        export = {EXPORT: self.summary["export"]} if self.summary["export"] else {}
        return export | self.winners | self.summary["simple_models"]

    def score(self, value: float | None) -> str:
        return score_text(value, self.summary["metric"])

    def searches(self, method: str) -> list[Row]:
        return [t for t in self.trials if (t.method, t.role) == (method, "search")]


def aligned(sample: Mapping[str, str]) -> list[list[tuple[str, bool]]]:
    """Return the reference's words and the hypothesis's, each with whether the other lacks it."""
    reference, hypothesis = sample["reference"].split(), sample["hypothesis"].split()
    edits = Levenshtein.editops(reference, hypothesis)
    missed = {edit.src_pos for edit in edits if edit.tag != "insert"}
    wrong = {edit.dest_pos for edit in edits if edit.tag != "delete"}
    sides = (reference, missed), (hypothesis, wrong)
    return [[(word, i in marked) for i, word in enumerate(words)] for words, marked in sides]
