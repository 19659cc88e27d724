"""Tells transient faults from those that retrying won't fix."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from trainables.jobs import Job, Progress

MAX_DEATHS = 3


class FaultTracker:
    def __init__(self, trained: set[str]) -> None:
        """``trained`` names the methods of which some trial has trained."""
        self.failure: str | None = None
        self._trained = trained
        self._deaths: Counter[int] = Counter()
        self._blamed_in_a_row = 0
        self._raised: dict[str, list[tuple[int, str]]] = defaultdict(list)
        """This lists the pack and error of each trial that raised before its method had trained."""

    def observe(self, job: Job, progress: Progress) -> None:
        if progress.state in ("paused", "done", "diverged"):
            self._trained.add(job.method)
        elif progress.state == "raised" and job.method not in self._trained:
            raised = self._raised[job.method]
            raised.append((min(job.members), progress.reason))
            packs, reasons = (set(column) for column in zip(*raised, strict=True))
            # One pack's error may come from a choice that only its members share.
            if len(raised) >= 3 and len(packs) >= 2 and len(reasons) == 1:
                self.failure = (
                    f"The first {len(raised)} trials of {job.method} all raised {progress.reason}"
                )

    def count_death(self, trials: Sequence[int], reason: str) -> None:
        """If one trial after another is to blame and none makes progress, the machine is."""
        self._deaths.update(trials)
        if len(trials) == 1 and self._deaths[trials[0]] >= MAX_DEATHS:
            self._blamed_in_a_row += 1
            if self._blamed_in_a_row > 1:
                self.failure = f"Workers keep dying, whichever trial they have. {reason}"

    def is_to_blame(self, trial: int) -> bool:
        return self._deaths[trial] >= MAX_DEATHS and not self.failure

    def reset_deaths(self, trial: int) -> None:
        """Clear the worker deaths of a trial that reached a new epoch, as it did not cause them."""
        self._deaths.pop(trial, None)
        self._blamed_in_a_row = 0

    def is_suspect(self, trial: int) -> bool:
        """Return whether a trial should train alone, in case its pack's size kills the worker."""
        return self._deaths[trial] >= MAX_DEATHS - 1
