"""Tells bad luck from a fault that retrying won't mend."""

from collections import Counter
from collections.abc import Sequence

from trainables.jobs import Job, Progress

_DEATHS_ALLOWED = 3


class Faults:
    def __init__(self, any_trained: bool) -> None:
        self.failure: str | None = None
        self._any_trained = any_trained
        self._deaths: Counter[int] = Counter()
        self._raised: list[tuple[int, str]] = []
        """The pack and error of each trial that raised before any had trained."""

    def hear(self, job: Job, progress: Progress) -> None:
        if progress.state in ("paused", "done", "diverged"):
            self._any_trained = True
        elif progress.state == "raised" and not self._any_trained:
            self._raised.append((min(job.members), progress.reason))
            packs, reasons = (set(column) for column in zip(*self._raised, strict=True))
            # One pack's error may come from a choice that only its members share.
            if len(self._raised) >= 3 and len(packs) >= 2 and len(reasons) == 1:
                self.failure = f"The first {len(self._raised)} trials all raised {progress.reason}"

    def died_once_too_often(self, trials: Sequence[int]) -> bool:
        """Count a worker's death against its trials. Only a lone trial can be blamed."""
        self._deaths.update(trials)
        return len(trials) == 1 and self._deaths[trials[0]] >= _DEATHS_ALLOWED

    def is_suspect(self, trial: int) -> bool:
        """Such a trial goes on alone, for its pack's size may be what kills the worker."""
        return self._deaths[trial] >= _DEATHS_ALLOWED - 1
