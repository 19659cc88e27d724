"""Defines the data about a sweep that the report is drawn from."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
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

    @property
    def latest(self) -> float | None:
        return self.curve[max(self.curve)].get("validation") if self.curve else None


@dataclass(frozen=True)
class Classes:
    counts: Mapping[tuple[str, str], int]
    """This counts the scored examples by their label and their prediction."""
    names: Sequence[str]

    @cached_property
    def scores(self) -> dict[str, dict[str, Any]]:
        """Return each class's examples, precision, recall and F1. Those of 0 by 0 are None."""
        labeled, predicted = Counter[str](), Counter[str]()
        for (label, prediction), count in self.counts.items():
            labeled[label] += count
            predicted[prediction] += count

        def scored(name: str) -> dict[str, Any]:
            right, sizes = self.counts.get((name, name), 0), (predicted[name], labeled[name])
            precision, recall = (right / size if size else None for size in sizes)
            found = {"examples": labeled[name], "precision": precision, "recall": recall}
            return found | {"f1": 2 * right / sum(sizes)}

        return {name: scored(name) for name in self.names if labeled[name] or predicted[name]}

    def worst_first(self) -> list[str]:
        return sorted(self.scores, key=lambda name: self.scores[name]["f1"])

    def most_confused(self, limit: int) -> list[str]:
        """Return every class or, past ``limit``, those of the commonest confusions."""
        if len(self.scores) <= limit:
            return list(self.scores)
        pairs = sorted(self.counts, key=lambda pair: (pair[0] == pair[1], -self.counts[pair]))
        return list(dict.fromkeys(name for pair in pairs for name in pair))[:limit]


@dataclass(frozen=True)
class Mistake:
    label: str
    prediction: str
    confidence: float
    place: str
    text: str
    image: str
    """This is a PNG in base 64, or empty."""


@dataclass(frozen=True)
class Pair:
    """A pair compares a sweep with the first, on the examples of each split that they share."""

    has_predictions: bool
    held_out: Mapping[str, Any] | None
    test: Mapping[str, Any] | None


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
    late: Collection[str]
    """These parameters act only at the end of a trial, so a pruned one never applied them."""
    is_grid: bool
    trials: Sequence[Row]
    ranked: Sequence[Row]
    """These are the method's search trials that have a score, best first."""
    importance: Mapping[str, float] | None
    """This holds the parameters that clearly matter. It is None if none could be tested."""
    classes: Classes | None
    mistakes: Sequence[Mistake]

    @property
    def unfinished(self) -> list[Row]:
        """Return the method's search trials that have yet to end, the furthest first."""
        own = (t for t in self.searches(self.summary["method"]) if t.state == "running")
        return sorted(own, key=lambda trial: -len(trial.curve))

    @property
    def unfinished_state(self) -> str:
        return "running" if self.summary["status"] == "running" else "stopped"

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

    def has_applied(self, trial: Row, axis: Axis) -> bool:
        is_reached = trial.state == "complete" or axis.name not in self.late
        return is_reached and axis.is_active(trial.params)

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
