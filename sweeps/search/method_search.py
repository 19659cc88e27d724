"""Runs one method's search: new trials, successive halving, siblings and confirmation."""

import math
import zlib
from collections import deque
from collections.abc import Iterable, Sequence
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from sweeps.search.asha import MIN_KEPT, RungResults, RungSchedule
from sweeps.search.samplers import Sampler, Values, as_optuna, identity
from sweeps.search.shortening import shortened
from sweeps.spec.preparing import Prepared
from sweeps.store.ranking import finalists, find_winner, rank_key
from sweeps.store.record import Record, Role, Trial
from trainables.jobs import Job


class Packs(NamedTuple):
    """This is expected work: ``jobs`` packs of ``members`` trials that each take ``steps``."""

    jobs: float
    members: float
    steps: float


class MethodSearch:
    def __init__(self, method: str, prepared: Prepared, record: Record) -> None:
        self.method, self._record, self._spec = method, record, prepared.spec
        self.space, self.most = prepared.spaces[method], prepared.budgets[method]
        self.budget = prepared.first_budget(method)
        """This many trials are drawn, unless `Rounds` raises it toward ``most``."""
        self.most_steps = math.inf
        """A new trial is shortened to this many steps. Only a time limit sets it."""
        self._grid = deque(prepared.grids[method] or ())
        """This holds the points of a finite space. Drawn points are dropped from the front."""
        search = self._spec.search
        # A baseline has its own ranges, which the user's grid doesn't cover.
        is_baseline_of_grid = search.sampler == "grid" and method != self._spec.method
        self._sampler_kind = "tpe" if is_baseline_of_grid else search.sampler
        self._after_trunk = [n for n in self.space.method.after_trunk if n in self.space.searched]
        self._siblings = search.siblings if self._after_trunk and not self._grid else 0
        self._rungs, self._schedules = RungResults(), dict[int, RungSchedule]()
        self._search_trials: list[int] = []
        self._seen: set[str] = set()
        self._seen_shortened: set[str] = set()
        """These points may be drawn again, but only at their full length."""
        self._branched: set[int] = set()
        self._final_keys: dict[int, tuple[float, ...]] = {}
        """The rank keys of trials that have ended are cached, since they can't change."""
        self._confirming = self._refitting = False
        self._starts = self.space.method.starts(prepared.dataset) or [self.space.middle()]
        self._start_numbers: set[int] = set()
        for trial in record.trials.values():
            if trial.method == method and trial.role == "search":
                self._register(trial)

    @property
    def asked(self) -> int:
        return len(self._search_trials)

    def close(self) -> None:
        """Ask for no more trials."""
        self.budget = self.most = self.asked

    def trials(self) -> list[Trial]:
        return [self._record.trials[number] for number in self._search_trials]

    def is_start(self, trial: Trial) -> bool:
        """Return whether the trial's trunk was known to be good before the search began."""
        return trial.family in self._start_numbers

    def schedule(self, trial: Trial) -> RungSchedule:
        if trial.number not in self._schedules:
            self._schedules[trial.number] = self._schedule(trial.params, trial.parent is None)
        return self._schedules[trial.number]

    def add_results(self, trial: Trial) -> None:
        self._rungs.enter(trial, self.schedule(trial))

    def should_prune(self, trial: Trial) -> bool:
        return not self.is_start(trial) and self._rungs.should_prune(trial, self.schedule(trial))

    def should_promote(self, trial: Trial) -> bool:
        return self.is_start(trial) or self._rungs.should_promote(trial, self.schedule(trial))

    def fresh_allowed(self, live: Sequence[Trial]) -> int:
        """Return how many new trunks to draw, leaving budget for the siblings that are expected."""
        left = self.budget - self.asked
        if left <= 0 or not self._siblings:
            return max(left, 0)
        trunks = [t for t in live if self.schedule(t).trunk and t.number not in self._branched]
        coming = sum(self.schedule(t).survival(t.epoch, self.schedule(t).last) for t in trunks)
        count = math.floor((left - self._siblings * coming) / self._family_size)
        return max(count, 0 if live else 1)

    def ask(self, size: int) -> list[Trial]:
        """Draw new trials for one pack. The first sets the values that all members share."""
        if self.most_steps < math.inf:
            self._seen |= self._seen_shortened
        drawn = self._take_unseen(size, self._initial_points)
        if self._sampler_kind != "grid" and len(drawn) < size:
            sampler = self._sampler(drawn)
            while len(drawn) < size:
                names = self.space.pack_wide() if drawn else []
                shared = {n: drawn[0][n] for n in names if self.space.is_active(n, drawn[0])}
                values = sampler.draw(shared)
                if values is None:
                    break
                drawn.append(values)
        if self._sampler_kind == "grid" or not drawn:
            while self._grid and identity(self._grid[0]) in self._seen:
                self._grid.popleft()
            drawn += self._take_unseen(size - len(drawn), self._grid)
        if not drawn:  # the space is large but finite, and sampling finds nothing new in it
            self.close()
        return [self._begin(values) for values in drawn]

    def sample(self, size: int) -> Job:
        """Return a job of typical trials to time. They are no part of the record."""
        model, params = self.space.separate(self.space.nearest({}))
        members = dict.fromkeys(range(min(size, self.budget)), params)
        return Job(self.method, model, self._spec.seed, self._spec.search.metric, members)

    def branch(self, trunk: Trial) -> list[Trial]:
        """Begin siblings that differ from ``trunk`` only in parameters that act from now on."""
        if self.schedule(trunk).trunk != trunk.epoch or trunk.number in self._branched:
            return []
        self._branched.add(trunk.number)
        count = min(self._siblings, self.budget - self.asked)
        if count <= 0:
            return []
        shared = {k: value for k, value in trunk.drawn.items() if k not in self._after_trunk}
        # Draw at random, because a model of the whole space says little once the trunk is fixed.
        sampler = Sampler(self.space, "random", self._seed(), [], [], self._seen)
        drawn = [sampler.draw(shared) for _ in range(count)]
        return [self._begin(values, trunk) for values in drawn if values]

    def confirm(self, top: int) -> list[Trial]:
        """Begin the confirmation runs of ``top`` finalists. Call this once the search has ended."""
        reruns = [] if self._confirming else self._reruns(top)
        self._confirming = True
        has_folds = self._spec.data.refit
        return [self._rerun(t, "confirm", n, n if has_folds else None) for t, n in reruns]

    def refit(self) -> list[Trial]:
        """Begin the winner's runs on every label. Call this once confirmation has ended."""
        trials, is_first = self._record.trials, not self._refitting
        self._refitting = True
        if not (is_first and self._spec.data.refit and (best := find_winner(trials, self.method))):
            return []
        begun = sum((t.role, t.parent) == ("final", best.trial.number) for t in trials.values())
        count = self._finals(is_confirmed=best.runs[0] is not best.trial)
        return [self._rerun(best.trial, "final", number) for number in range(begun, count)]

    def work_to_search(self, live: Sequence[Trial], more: float, pack: int) -> list[Packs]:
        """Estimate what the ``live`` trials, and at most ``more`` new trunks, have to train."""
        work, unasked = [], max(self.budget - self.asked, 0)
        trunks = min(math.ceil(unasked / self._family_size), more)
        for trial in live:
            if trial.role == "search":
                schedule, members = self.schedule(trial), float(min(len(live), pack))
                left = schedule.steps * (1 - trial.epoch / schedule.last)
                steps = left if self.is_start(trial) else schedule.expected_steps(trial.epoch)
                work.append(Packs(1 / members, members, steps))
        if trunks:
            typical, members = self._typical, max(min(trunks, pack), 1)
            # Few of the first trials are pruned, and a thinned pack is hardly quicker.
            whole = min(max(max(MIN_KEPT, pack) - self.asked, 0) / trunks, 1)
            fraction = whole + (1 - whole) * typical.expected_steps(0) / max(typical.steps, 1)
            work.append(Packs(trunks / members, members, fraction * self._new_steps(members)))
        return work

    def work_to_confirm(self, live: Sequence[Trial], top: int, pack: int) -> list[Packs]:
        confirm, members = self._spec.search.confirm, max(min(top, self.budget, pack), 1)
        if self._confirming or not confirm:
            return self._work_left(live, "confirm", members)
        runs = min(top, self.budget) * (confirm.folds or confirm.seeds)
        if self.asked >= self.budget and not live:  # An earlier run may have confirmed some.
            runs = len(self._reruns(top))
        return [Packs(runs / members, members, self._rerun_steps(top))]

    def work_to_refit(self, live: Sequence[Trial], is_confirmed: bool) -> list[Packs]:
        if self._refitting:
            return self._work_left(live, "final", 1)
        return [Packs(self._finals(is_confirmed), 1, self._rerun_steps(1))]

    def _work_left(self, live: Sequence[Trial], role: Role, members: int) -> list[Packs]:
        left = (self.schedule(t).expected_steps(t.epoch) for t in live if t.role == role)
        return [Packs(1 / members, members, steps) for steps in left]

    def _reruns(self, top: int) -> list[tuple[Trial, int]]:
        """Pair each finalist with the number of each confirmation run that it has not had yet."""
        confirm, trials = self._spec.search.confirm, self._record.trials.values()
        runs = range(confirm.folds or confirm.seeds if confirm else 0)
        done = {(trial.parent, trial.seed) for trial in trials if trial.role == "confirm"}
        chosen = finalists(trials, self.method, top)
        return [(t, n) for n in runs for t in chosen if (t.number, self._fresh_seed(n)) not in done]

    def _fresh_seed(self, number: int) -> int:
        return (self._spec.seed + 1 + number) % 2**32

    def _finals(self, is_confirmed: bool) -> int:
        confirm = self._spec.search.confirm
        return (confirm.seeds if confirm and is_confirmed else 1) if self._spec.data.refit else 0

    def _rerun(self, trial: Trial, role: Role, number: int, fold: int | None = None) -> Trial:
        drawn, seed = as_optuna(self.space, trial.drawn), self._fresh_seed(number)
        return self._record.begin(
            drawn, self.method, role, seed, trial.params, trial.number, fold, trial.drawn
        )

    def _rerun_steps(self, top: int) -> float:
        leading = finalists(self.trials(), self.method, top)
        return max((self.schedule(trial).steps for trial in leading), default=self._new_steps(top))

    def _new_steps(self, members: float) -> float:
        """Estimate a new pack's steps. Its longest member sets half of its cost."""
        coming = self._sampled_steps if self.asked else self._sampled_steps[: math.ceil(members)]
        steps = [min(count, self.most_steps) for count in coming or self._sampled_steps]
        return fmean(steps) if members <= 1 else (fmean(steps) + max(steps)) / 2

    @cached_property
    def _sampled_steps(self) -> list[int]:
        """Return the steps of the trials that come first, and of some drawn at random."""
        sampler = Sampler(self.space, "random", [0], [], [], set())
        points = [*self._initial_points, *filter(None, (sampler.draw() for _ in range(4)))]
        return [*map(self.space.steps, points)]

    @cached_property
    def _typical(self) -> RungSchedule:
        return self._schedule(self.space.nearest({}), is_trunk=True)

    @property
    def _family_size(self) -> float:
        """Return the expected number of trials in a new trunk and its siblings together."""
        schedule = self._typical
        return 1 + self._siblings * bool(schedule.trunk) * schedule.survival(0, schedule.last)

    def _schedule(self, values: Values, is_trunk: bool) -> RungSchedule:
        method, params = self.space.method, self.space.parse(values)
        uses_asha = is_trunk and self._spec.search.early_stopping == "asha"
        trunk = method.trunk_epoch(params) if is_trunk and self._siblings else None
        rungs = method.rungs(params) if uses_asha else []
        return RungSchedule(rungs, trunk, method.last_epoch(params), method.steps(params))

    def _shortened(self, values: Values) -> Values:
        if self.most_steps == math.inf:
            return values
        length = self.most_steps / max(self.space.steps(values), 1)
        usual = self._sampled_steps
        typical = sum(min(count, self.most_steps) for count in usual) / max(sum(usual), 1)
        return shortened(values, self.space.method.params, min(length, 1), typical)

    @cached_property
    def _initial_points(self) -> list[Values]:
        """Return the points of the space nearest to earlier winners, defaults and good starts."""
        if self._sampler_kind == "grid":
            return []
        earlier = self._record.get("warm_start", {}).get(self.method, [])
        return [self.space.nearest(values) for values in (*earlier, {}, *self._starts)]

    def _take_unseen(self, size: int, candidates: Iterable[Values]) -> list[Values]:
        """Take up to ``size`` unseen candidates that can share a pack with the first of them."""
        found: list[Values] = []
        unseen = (values for values in candidates if identity(values) not in self._seen)
        for _, values in zip(range(self.budget - self.asked), unseen, strict=False):
            if len(found) >= size:
                break
            if not found or all(values[name] == found[0][name] for name in self.space.pack_wide()):
                self._seen.add(identity(values))
                found.append(values)
        return found

    def _sampler(self, drawn: list[Values]) -> Sampler:
        trials, best = self.trials(), dict[int, Values]()
        for trial in sorted(filter(self._rank_key, trials), key=self._rank_key):
            best.setdefault(trial.family, trial.drawn)
        pending = [t.drawn for t in trials if t.state == "running" and t.family not in best]
        ranked, pending = list(best.values()), pending + drawn
        return Sampler(self.space, self._sampler_kind, self._seed(), ranked, pending, self._seen)

    def _seed(self) -> list[int]:
        """Seed by the number of trials so far, so that a resumed sweep doesn't repeat its draws."""
        return [self._spec.search.seed, zlib.crc32(self.method.encode()), self.asked]

    def _rank_key(self, trial: Trial) -> tuple[float, ...]:
        key = self._final_keys.get(trial.number)
        if key is None:
            key = rank_key(trial, [rung.epoch for rung in self.schedule(trial).rungs])
        if trial.state != "running":
            self._final_keys[trial.number] = key
        return key

    def _begin(self, values: Values, trunk: Trial | None = None) -> Trial:
        frozen, parent = as_optuna(self.space, values), trunk.number if trunk else None
        params, seed = self._shortened(values), self._spec.seed
        if trunk:
            params = trunk.params | {name: params[name] for name in self._after_trunk}
        trial = self._record.begin(
            frozen, self.method, "search", seed, params, parent, None, values
        )
        return self._register(trial)

    def _register(self, trial: Trial) -> Trial:
        self._search_trials.append(trial.number)
        self._seen.add(identity(trial.params))
        if trial.unshortened:
            self._seen_shortened.add(identity(trial.unshortened))
        if trial.parent is not None:
            self._branched.add(trial.parent)
        elif trial.drawn in self._initial_points:
            self._start_numbers.add(trial.number)
        self.add_results(trial)
        return trial
