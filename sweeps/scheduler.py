"""Decides what to train next and records what comes back. It knows nothing of Ray."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from sweeps.intervals import TestScore
from sweeps.prepared import Prepared
from sweeps.record import Record, Trial, leaders
from sweeps.sampling import ask_pack
from trainables.jobs import Job, Progress, checkpoint_path

_LEADERS_KEPT = 3
_DEATHS_ALLOWED = 3


class Scheduler:
    def __init__(self, prepared: Prepared, record: Record, checkpoints: Path) -> None:
        self._prepared, self._spec = prepared, prepared.spec
        self._record, self._checkpoints = record, checkpoints
        self.pack = 1
        """The most trials in a job."""
        self._out: set[int] = set()
        """Trials that a worker has."""
        self._deaths: Counter[int] = Counter()
        self._raised: list[tuple[int, str]] | None = []
        """The first trials' packs and errors, until one trial trains."""
        self.failure: str | None = None
        """Why the sweep can't go on."""
        for number in record.unbegun:
            record.discard(number)
        self._waiting = [trial for trial in record.trials.values() if trial.state == "running"]

    @property
    def finished(self) -> bool:
        busy = self._out or self._waiting or self._left_to_ask() or self._untested()
        return self.failure is not None or not busy

    def next_job(self) -> Job | None:
        """None when nothing can start until a running job ends."""
        if self.failure:
            return None
        if self._waiting:
            job = self._job(self._regroup())
        elif left := self._left_to_ask():
            job = self._job(self._ask(min(left, self.pack)))
        elif not self._out and (winner := self._untested()):
            job = self._job([winner], test=True)
        else:
            return None
        self._out.update(job.members)
        return job

    def report(self, job: Job, reports: Iterable[Progress]) -> None:
        ended = False
        for progress in reports:
            if job.test:
                self._report_test(progress)
            else:
                self._report_training(job, progress)
            if progress.state != "running":
                self._out.remove(progress.trial)
                ended = True
        self._record.commit()
        if ended:
            self.tidy()

    def lose(self, job: Job, reason: str) -> None:
        """The job's worker died. Its trials go on from their checkpoints, alone if it
        happens again, for the pack may be what killed it."""
        lost = [self._record.trials[number] for number in job.members if number in self._out]
        self._out.difference_update(job.members)
        self._deaths.update(trial.number for trial in lost)
        deaths = max((self._deaths[trial.number] for trial in lost), default=0)
        if len(lost) == 1 and deaths >= _DEATHS_ALLOWED:
            self._out.add(lost[0].number)
            self.report(job, [Progress(lost[0].number, "raised", reason=reason)])
        elif not job.test:
            self._waiting[:0] = lost

    def tidy(self) -> None:
        """Keep the checkpoints of unfinished and leading trials only."""
        trials = self._record.trials
        kept = {t.number for t in leaders(trials.values(), self._spec.method)[:_LEADERS_KEPT]}
        for path in self._checkpoints.glob("*.safetensors"):
            trial = trials.get(int(path.stem))
            if trial and trial.state != "running" and trial.number not in kept:
                path.unlink()

    def _report_training(self, job: Job, progress: Progress) -> None:
        self._record.advance(progress)
        if progress.state == "done":
            self._record.complete(progress.trial)
        elif progress.state != "running":
            diverged = progress.state == "diverged"
            self._record.fail(progress.trial, progress.reason, progress.traceback, diverged)
        if progress.state in ("done", "diverged"):
            self._raised = None
        elif progress.state == "raised" and self._raised is not None:
            self._raised.append((min(job.members), progress.reason))
            packs, reasons = (set(column) for column in zip(*self._raised, strict=True))
            # One pack's error may come from a choice that only its members share.
            enough = len(self._raised) >= 3 and len(packs) >= 2
            if enough and len(reasons) == 1 and not self._any_has_trained():
                self.failure = f"The first {len(self._raised)} trials all raised {progress.reason}"

    def _any_has_trained(self) -> bool:
        return any(t.curve and t.state != "failed" for t in self._record.trials.values())

    def _report_test(self, progress: Progress) -> None:
        if progress.test is not None:
            score = TestScore.of(progress.test, self._prepared.dataset.test.groups)
            self._record.put(f"test {progress.trial}", score.plain())
        elif progress.state != "running":
            self.failure = f"Trial {progress.trial} won, but can't be scored: {progress.reason}"

    def _left_to_ask(self) -> int:
        return max(0, self._spec.search.trials - len(self._record.trials))

    def _untested(self) -> Trial | None:
        """The winner, unless its test score is known and its weights are at hand."""
        for winner in leaders(self._record.trials.values(), self._spec.method)[:1]:
            has_weights = checkpoint_path(self._checkpoints, winner.number).exists()
            if not (has_weights and self._record.get(f"test {winner.number}")):
                return winner
        return None

    def _ask(self, size: int) -> list[Trial]:
        spec, record = self._spec, self._record
        space = self._prepared.spaces[spec.method]
        asked = ask_pack(record.study(spec.method), space, spec.search, size)
        trials = [record.begin(trial, "search", spec.seed, values) for trial, values in asked]
        record.commit()
        return trials

    def _regroup(self) -> list[Trial]:
        """The first waiting trial, and those that can share its pack."""

        def key(trial: Trial) -> object:
            varying = self._prepared.spaces[trial.method].method.params.per_member
            shared = {name: value for name, value in trial.params.items() if name not in varying}
            alone = self._deaths[trial.number] >= 2 and [trial.number]
            return trial.method, trial.seed, trial.epoch, shared, alone

        first = key(self._waiting[0])
        pack = [trial for trial in self._waiting if key(trial) == first][: self.pack]
        self._waiting = [trial for trial in self._waiting if trial not in pack]
        return pack

    def _job(self, trials: Sequence[Trial], test: bool = False) -> Job:
        first = trials[0]
        space = self._prepared.spaces[first.method]
        members = {trial.number: space.separate(trial.params)[1] for trial in trials}
        model = space.separate(first.params)[0]
        return Job(first.method, model, first.seed, self._spec.search.metric, members, test)
