"""Ranks a sweep's trials and finds its winner. Test scores play no part in either."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from statistics import fmean

from sweeps.store.record import Trial


@dataclass(frozen=True)
class Finalist:
    trial: Trial
    """This is the search trial that became a finalist."""
    runs: list[Trial]
    """These are its complete confirmation runs, or else the trial itself."""
    failed_seeds: int
    finals: list[Trial] = field(default_factory=list)
    """These complete runs learned from every label."""

    @property
    def tested(self) -> list[Trial]:
        """Return the runs that are scored on the test split. The first is exported."""
        return self.finals or self.runs

    @property
    def validation(self) -> float:
        return fmean(run.score() for run in self.runs)


def score_key(trial: Trial, epoch: int | None = None) -> tuple[float, float, int]:
    """Order trials by validation score. The loss breaks ties, which a small split makes common."""
    return trial.score(epoch), trial.curve[epoch or trial.epoch]["validation_loss"], trial.number


def rank_key(trial: Trial, rungs: Iterable[int] | None = None) -> tuple[float, ...]:
    """Order trials by how many ``rungs`` they reached, and then by their score at the last one.

    Without ``rungs``, every epoch counts as one. Complete trials come first and diverged ones
    last. The key is empty for a trial that can't be judged.
    """
    if trial.state == "failed":
        return (1, trial.number) if trial.diverged else ()
    if trial.state == "complete":
        return -math.inf, *score_key(trial)
    reached = [epoch for epoch in (trial.curve if rungs is None else rungs) if epoch in trial.curve]
    if reached:
        return -len(reached), *score_key(trial, reached[-1])
    # A time limit, or the rungs of an earlier release, may have pruned it before any rung.
    return (0, *score_key(trial)) if trial.state == "pruned" else ()


def ranked(trials: Iterable[Trial], method: str) -> list[Trial]:
    """Return the method's search trials that ended with a score or diverged, best first."""
    own = (t for t in trials if (t.method, t.role) == (method, "search"))
    return sorted((t for t in own if t.value is not None or t.diverged), key=rank_key)


def leaders(trials: Iterable[Trial], method: str) -> list[Trial]:
    """Return the method's complete search trials, best first."""
    return ranked((trial for trial in trials if trial.state == "complete"), method)


def finalists(trials: Iterable[Trial], method: str, count: int) -> list[Trial]:
    """Return the best trials, one per trunk where possible, because siblings are nearly alike."""
    leading = leaders(trials, method)
    families: dict[int, Trial] = {}
    for trial in leading:
        families.setdefault(trial.family, trial)
    return sorted(leading, key=lambda trial: families[trial.family] is not trial)[:count]


def find_winner(trials: dict[int, Trial], method: str) -> Finalist | None:
    if (best := _best_finalist(trials, method)) is None:
        return None
    finals = [t for t in trials.values() if (t.role, t.parent) == ("final", best.trial.number)]
    failed = best.failed_seeds + sum(run.state == "failed" for run in finals)
    return replace(best, finals=[r for r in finals if r.state == "complete"], failed_seeds=failed)


def _best_finalist(trials: dict[int, Trial], method: str) -> Finalist | None:
    """Pick the best mean validation score on fresh seeds. One that failed on a seed ranks lower."""
    reruns = defaultdict(list)
    for trial in trials.values():
        if trial.method == method and trial.role == "confirm":
            reruns[trial.family].append(trial)
    confirmed = []
    for number, runs in reruns.items():
        complete = [run for run in runs if run.state == "complete"]
        if complete and all(run.state != "running" for run in runs):
            finalist = Finalist(trials[number], complete, len(runs) - len(complete))
            loss = fmean(score_key(run)[1] for run in complete)
            key = finalist.failed_seeds, round(finalist.validation, 9), loss, number
            confirmed.append((key, finalist))
    if confirmed:
        return min(confirmed, key=lambda pair: pair[0])[1]
    for trial in leaders(trials.values(), method)[:1]:
        return Finalist(trial, [trial], sum(run.state == "failed" for run in reruns[trial.number]))
    return None
