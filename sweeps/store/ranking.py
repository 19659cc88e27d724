"""Who leads and who has won, read from the record. Test scores play no part in it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

from sweeps.store.record import Trial


@dataclass(frozen=True)
class Finalist:
    trial: Trial
    """Of the search."""
    runs: list[Trial]
    """Its confirmation runs or, without any, the trial itself. The first is exported."""
    failed_seeds: int

    @property
    def validation(self) -> float:
        return fmean(run.rank()[0] for run in self.runs)


def leaders(trials: Iterable[Trial], method: str) -> list[Trial]:
    """A method's complete search trials, best first."""
    own = [t for t in trials if t.method == method and t.role == "search" and t.state == "complete"]
    return sorted(own, key=Trial.rank)


def finalists(trials: Iterable[Trial], method: str, count: int) -> list[Trial]:
    """The leaders, one to a trunk as far as that goes: siblings are nearly the same model."""
    ranked = leaders(trials, method)
    families: dict[int, Trial] = {}
    for trial in ranked:
        families.setdefault(trial.family, trial)
    return sorted(ranked, key=lambda trial: families[trial.family] is not trial)[:count]


def find_winner(trials: dict[int, Trial], method: str) -> Finalist | None:
    """By mean validation score on fresh seeds. One that failed on a seed ranks below the rest."""
    reruns = defaultdict(list)
    for trial in trials.values():
        if trial.method == method and trial.role == "confirm":
            reruns[trial.family].append(trial)
    ranked = []
    for number, runs in reruns.items():
        complete = [run for run in runs if run.state == "complete"]
        if complete and all(run.state != "running" for run in runs):
            entry = Finalist(trials[number], complete, len(runs) - len(complete))
            loss = fmean(run.rank()[1] for run in complete)
            ranked.append(((entry.failed_seeds, round(entry.validation, 9), loss, number), entry))
    if ranked:
        return min(ranked, key=lambda pair: pair[0])[1]
    for trial in leaders(trials.values(), method)[:1]:
        return Finalist(trial, [trial], sum(run.state == "failed" for run in reruns[trial.number]))
    return None
