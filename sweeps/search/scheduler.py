"""Decides what to train next and records what comes back. It knows nothing of Ray."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sweeps.search.faults import FaultTracker
from sweeps.search.forecast import Forecast
from sweeps.search.method_search import MethodSearch
from sweeps.search.retention import Retention
from sweeps.search.rounds import Rounds
from sweeps.search.samplers import identity
from sweeps.search.scoring import Scoring, held_out_by
from sweeps.search.time_budget import TimeBudget
from sweeps.spec.preparing import Prepared
from sweeps.store.ranking import leaders, rank_key, score_key
from sweeps.store.record import Record, Trial
from trainables.jobs import AnyJob, Job, Progress, SimpleJob, TimingJob
from trainables.storage import StoragePath


class Scheduler:
    def __init__(
        self,
        prepared: Prepared,
        record: Record,
        checkpoints: StoragePath,
        started: float | None = None,
    ) -> None:
        """A time limit counts from ``started``, or else from now."""
        self._spec = prepared.spec
        self._record, self.retention = record, Retention(checkpoints, record)
        self.searches = {name: MethodSearch(name, prepared, record) for name in prepared.spaces}
        self.rounds = Rounds(prepared, self.searches.values())
        self._forecast = Forecast(self._spec.search, record, self.searches.values())
        self.time_budget = TimeBudget(self._spec.search, self.searches, self._forecast, started)
        trained = {t.method for t in record.trials.values() if t.curve and not t.reason}
        self._faults = FaultTracker(trained)
        self._live = {number for number, trial in record.trials.items() if trial.state == "running"}
        self._assigned: dict[int, Job] = {}
        """This maps each trial that a worker is running to its job."""
        self._trained: set[str] = set()
        """These methods have nothing left to train."""
        self._scoring = Scoring(prepared, record, self.retention)

    @property
    def pack(self) -> int:
        """A job holds at most this many trials."""
        return self._forecast.pack

    @property
    def failure(self) -> str | None:
        """Return the reason why the sweep can't go on, if there is one."""
        return self._faults.failure

    @property
    def finished(self) -> bool:
        return self.failure is not None or self._scoring.is_done

    def next_job(self) -> AnyJob | None:
        """Return the next job, or None if nothing can start until a running job ends.

        Full packs of survivors go first and new trials next, which lets survivors fill their packs.
        A worker that would otherwise be idle takes any waiting trials, or else a simple model.
        """
        if self.failure:
            return None
        if self._spec.search.time_limit and (first := self._next_before_search()):
            return first
        if self.time_budget.is_timing:
            return None
        self._prune_overdue()
        self._prune_beaten()
        self.advance_stages()
        if self._spec.search.time_limit:
            self.time_budget.plan_search(self._unfinished())
        pack = self._survivors(eager=False) or self._new_trials()
        self.advance_stages()  # again, because a space or the time may just have run out
        pack = self._with_siblings(pack or self._survivors(eager=True))
        self._record.commit()
        if not pack and (simple := self._scoring.next_simple_job()):
            return simple
        pack = (
            pack or [run for run in self._scoring.unscored if run.number not in self._assigned][:1]
        )
        if not pack:
            return None
        for trial in pack:
            self.retention.expect(trial)
        job = self._job(pack)
        self._assigned |= dict.fromkeys(job.members, job)
        return job

    def report(self, job: AnyJob, reports: Sequence[Any]) -> None:
        """Take a job's reports: `Progress`, `Fitted` for a simple model, or a `Pace`."""
        if isinstance(job, TimingJob):
            for pace in reports:
                self._forecast.paces[job.job.method] = pace
                self.time_budget.end_timing(job)
            return
        if isinstance(job, SimpleJob):
            for fitted in reports:
                self._scoring.add_simple(fitted)
                self.advance_stages()
            self._record.commit()
            return
        for progress in reports:
            if job.test:
                self._faults.failure = self._scoring.add_run(progress) or self.failure
            else:
                self._report_training(job, progress)
            if progress.state != "running":
                del self._assigned[progress.trial]
        self._prune_beaten()
        if any_ended := any(progress.state != "running" for progress in reports):
            self.advance_stages()
        self._record.commit()
        if any_ended:
            self.retention.delete_unneeded()

    def is_overdue(self, job: AnyJob) -> bool:
        """Return whether a running job should stop, because the time limit has no room for it."""
        return (
            isinstance(job, Job)
            and not job.test
            and all(self._record.trials[number].role == "search" for number in job.members)
            and self.time_budget.is_search_overdue()
            and bool(leaders(self._record.trials.values(), job.method))
        )

    def release(self, job: AnyJob) -> None:
        """Take back whatever a job that has ended did not finish."""
        self.report_lost(job, None)

    def report_lost(self, job: AnyJob, reason: str | None) -> None:
        """Handle the death of a job's worker. Its trials continue from their checkpoints.

        ``reason`` is None if the trials can't be the cause, as when a whole node is lost.
        """
        if isinstance(job, TimingJob):
            self.time_budget.end_timing(job)
            return
        if isinstance(job, SimpleJob):
            self._scoring.lose_simple(job.name, reason)
            return
        lost = [number for number in job.members if self._assigned.get(number) is job]
        if reason:
            self._faults.count_death(lost, reason)
        if reason and len(lost) == 1 and self._faults.is_to_blame(lost[0]):
            self.report(
                job, [Progress(lost[0], "raised", reason=f"Its worker kept dying. {reason}")]
            )
        for number in lost:
            self._assigned.pop(number, None)

    def advance_stages(self) -> None:
        """Move each method whose search has ended on to confirmation, final runs and scoring."""
        if not self._live and not self.unstarted and self.rounds.may_grow:
            self.rounds.end_round()
        if not self._live and not self.unstarted:
            self.time_budget.plan_confirmation()
        top = None if self.rounds.may_grow else self.time_budget.finalists
        for name, search in self.searches.items():
            is_busy = search.asked < search.budget or self._unfinished(name)
            if top is None or name in self._trained or is_busy:
                continue
            for trial in (reruns := search.confirm(top) or search.refit()):
                self._live.add(trial.number)
                self.retention.expect(trial)
            if not reruns:
                self._trained.add(name)
        if self._trained == self.searches.keys():
            self._scoring.advance()

    @property
    def unstarted(self) -> int:
        """Count the search trials that are yet to be drawn."""
        return sum(max(search.budget - search.asked, 0) for search in self.searches.values())

    def resize(self, workers: int, pack: int) -> None:
        self._forecast.workers, self._forecast.pack = max(workers, 1), pack

    def seconds_left(self) -> float:
        """Estimate the training seconds that are left, summed over the workers."""
        top = (
            self._forecast.top if self.time_budget.finalists is None else self.time_budget.finalists
        )
        return self._forecast.seconds(self._unfinished(), top) * self._forecast.workers

    def _next_before_search(self) -> TimingJob | SimpleJob | None:
        """Under a time limit these go first, so that the search gets what time is left."""
        if not self.time_budget.has_time_for_simple_models:
            self._scoring.skip_simple_models()
        return self.time_budget.next_timing_job() or self._scoring.next_simple_job()

    def _unfinished(self, method: str | None = None) -> list[Trial]:
        trials = (self._record.trials[number] for number in sorted(self._live))
        return [trial for trial in trials if method in (None, trial.method)]

    def _waiting(self) -> list[Trial]:
        return [trial for trial in self._unfinished() if trial.number not in self._assigned]

    def _prune_beaten(self) -> None:
        for trial in self._waiting():
            if self.searches[trial.method].should_prune(trial):
                self._prune(trial)

    def _prune(self, trial: Trial) -> None:
        self._record.prune(trial.number)
        self._live.remove(trial.number)

    def _survivors(self, eager: bool) -> list[Trial]:
        """Pick a pack of waiting trials. Unless ``eager``, a rung must promote a full pack."""
        groups = defaultdict(list)
        for trial in self._waiting():
            if eager or self.searches[trial.method].should_promote(trial):
                groups[self._pack_key(trial)].append(trial)
        ready = [group for group in groups.values() if eager or self._is_worth_starting(group)]
        if not ready:
            return []
        # When no pack is full, starting with the lowest rung lets the higher ones fill.
        group = min(
            ready, key=lambda g: (g[0].role != "search", g[0].epoch if eager else -g[0].epoch)
        )
        group.sort(key=lambda trial: score_key(trial) if _has_score(trial) else (0, 0, 0))
        return group[: self.pack]

    def _pack_key(self, trial: Trial) -> tuple[object, ...]:
        """Return a key that is equal for trials that can share a job."""
        search = self.searches[trial.method]
        varying = search.space.method.params.per_member
        shared = identity({k: v for k, v in trial.params.items() if k not in varying})
        alone = trial.number if self._faults.is_suspect(trial.number) else None
        stop = search.schedule(trial).next_stop(trial.epoch)
        return (
            trial.method,
            trial.seed,
            trial.role == "final",
            trial.fold,
            trial.epoch,
            stop,
            shared,
            alone,
        )

    def _is_worth_starting(self, group: list[Trial]) -> bool:
        """Return whether to start a group now. Only trials at a rung gain by waiting for others."""
        first = group[0]
        rungs = self.searches[first.method].schedule(first).rungs
        return len(group) >= self.pack or all(rung.epoch != first.epoch for rung in rungs)

    def _new_trials(self) -> list[Trial]:
        """Draw for the method with the fewest trials, so that a sweep cut short is still fair."""
        for search in sorted(self.searches.values(), key=lambda search: search.asked):
            if search.asked and not self.time_budget.may_draw:
                break
            if allowed := search.fresh_allowed(self._unfinished(search.method)):
                trials = search.ask(min(allowed, self.pack))
                self._live.update(trial.number for trial in trials)
                if trials:
                    return [t for t in trials if self._pack_key(t) == self._pack_key(trials[0])]
        return []

    def _with_siblings(self, pack: list[Trial]) -> list[Trial]:
        """Branch the trunks in ``pack``. Siblings fill the pack, and those left over wait."""
        families = [(trunk, self.searches[trunk.method].branch(trunk)) for trunk in pack]
        self.retention.share_trunks(families)
        siblings = [sibling for _, branched in families for sibling in branched]
        self._live.update(sibling.number for sibling in siblings)
        return (pack + siblings)[: self.pack]

    def _prune_overdue(self) -> None:
        """When the time limit runs out, prune the trials that no result needs."""
        for name in self.searches if self.time_budget.is_search_overdue() else ():
            live = [t for t in self._unfinished(name) if t.role == "search" and t.curve]
            live.sort(key=rank_key)
            for trial in live[0 if leaders(self._record.trials.values(), name) else 1 :]:
                if trial.number not in self._assigned:
                    self._prune(trial)

    def _report_training(self, job: Job, progress: Progress) -> None:
        before = self._record.trials[progress.trial]
        trial = self._record.advance(progress)
        steps, seconds = trial.steps - before.steps, trial.seconds - before.seconds
        self._forecast.observe(job.method, len(job.members), steps, seconds)
        if trial.epoch > before.epoch:
            self._faults.reset_deaths(trial.number)
        self.searches[trial.method].add_results(trial)
        self._faults.observe(job, progress)
        if progress.state == "done":
            self._record.complete(trial.number)
        elif progress.state in ("diverged", "raised"):
            diverged = progress.state == "diverged"
            self._record.fail(trial.number, progress.reason, progress.traceback, diverged)
        if progress.state not in ("running", "paused"):
            self._live.remove(trial.number)

    def _job(self, trials: Sequence[Trial]) -> Job:
        first = trials[0]
        search, test = self.searches[first.method], first.state == "complete"
        members = {trial.number: search.space.separate(trial.params)[1] for trial in trials}
        model = search.space.separate(first.params)[0]
        until = None if test else search.schedule(first).next_stop(first.epoch)
        metric, held_out = self._spec.search.metric, held_out_by(first, self._spec)
        return Job(first.method, model, first.seed, metric, members, test, until, held_out)


def _has_score(trial: Trial) -> bool:
    return bool(trial.curve) and trial.role != "final"
