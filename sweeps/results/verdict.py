"""Says in plain words whether the unlabelled data helped."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from dashboards.text import metric_name
from sweeps.results.intervals import LEVEL, gap_interval
from sweeps.results.summary import Comparison, Summary
from sweeps.spec.domains import Range
from sweeps.spec.space import Space
from sweeps.store.scores import TestScore

_EDGE_FRACTION = 0.03
_FEW_TRIALS = 8


def compare(
    method: Sequence[TestScore], baseline: Sequence[TestScore], failed_seeds: int = 0
) -> Comparison:
    """Compare test errors. One run, or only the runs that didn't fail, can't show a difference."""
    low, high = gap_interval(method, baseline)
    gain = fmean(run.value for run in baseline) - fmean(run.value for run in method)
    seeds = min(len(method), len(baseline))
    is_unclear = seeds < 2 or failed_seeds or low <= 0 <= high
    outcome = "unclear" if is_unclear else "better" if low > 0 else "worse"
    return Comparison(gain=gain, interval=(low, high), seeds=seeds, outcome=outcome)


def edges(space: Space, values: Mapping[str, Any]) -> dict[str, str]:
    """Return the searched parameters that lie at an end of their range which could be widened."""
    found = {}
    for name, entry in space.searched.items():
        if isinstance(entry, Range) and entry.count() > 3 and space.is_active(name, values):
            position = entry.position(values[name])
            if position >= 1 - _EDGE_FRACTION or (position <= _EDGE_FRACTION and entry.low != 0):
                found[name] = "high" if position > 0.5 else "low"
    return found


def verdict(summary: Summary, uses_unlabeled: bool) -> str | None:
    if summary.status != "finished":
        return None
    return " ".join(_sentences(summary, uses_unlabeled))


def _sentences(summary: Summary, uses_unlabeled: bool) -> Iterator[str]:
    assert summary.best is not None
    metric, best = metric_name(summary.metric), summary.best
    if uses_unlabeled and "supervised" not in summary.comparisons:
        yield "With no supervised baseline, this can't tell whether the unlabelled data helped."
    for name in sorted(summary.comparisons, key=lambda name: name != "supervised"):
        gap, other = summary.comparisons[name], summary.baselines[name]
        if name == "supervised":
            yield {
                "better": "The unlabelled data helped.",
                "worse": "The unlabelled data hurt.",
                "unclear": "The data can't tell whether the unlabelled data helped.",
            }[gap.outcome]
        sign = 1 if gap.gain >= 0 else -1
        low, high = sorted(100 * sign * end for end in gap.interval)
        cut = ""
        if gap.outcome == "better" and other.test:
            cut = f", a cut of {gap.gain / other.test:.0%}"
        yield (
            f"Test {metric} is {best.test:.1%} with {summary.method} and {other.test:.1%} with "
            f"{name}: {100 * sign * gap.gain:.1f} points {'lower' if sign > 0 else 'higher'} "
            f"({LEVEL:.0%} interval {low:.1f} to {high:.1f}){cut}."
        )
    if any(gap.seeds < 2 for gap in summary.comparisons.values()):
        yield "That rests on a single seed, and leaves out the luck of training."
    winners = {summary.method: best, **summary.baselines}
    counts = {name: w.trials["complete"] + w.trials["pruned"] for name, w in winners.items()}
    if len(counts) > 1 and min(counts.values()) < max(_FEW_TRIALS, max(counts.values()) / 2):
        had = " and ".join(f"{name} {count}" for name, count in counts.items())
        yield f"The tuning was slight or unequal: trials that didn't fail were {had}."
    labels = summary.labels
    yield (
        f"It took {labels['training'] + labels['validation']:,} labels ({labels['training']:,} to "
        f"train, {labels['validation']:,} to choose), and {labels['test']:,} more to test."
    )
    for name, winner in winners.items():
        if winner.failed_seeds:
            yield (
                f"The {name} winner failed on {winner.failed_seeds} fresh seed(s), which its "
                "scores leave out."
            )
        if winner.unconfirmed_leader is not None:
            yield f"Trial {winner.unconfirmed_leader} leads {name}'s search, but is unconfirmed."
        if winner.edges:
            ends = ", ".join(f"{param} ({end})" for param, end in winner.edges.items())
            yield f"The {name} winner is at the edge of its range in {ends}; wider may do better."
