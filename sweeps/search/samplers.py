"""Draws new configurations with Optuna.

Samplers learn from a scratch study in which every trial with a result is complete, and its value
comes from its rank. In the real study they would mistake a survivor that waits at a rung for a bad
trial, and the Gaussian process would ignore the pruned ones.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState, create_trial

from sweeps.spec.domains import Choice, Range
from sweeps.spec.space import Space

Values = dict[str, Any]
_HISTORY = 200
"""A sampler sees at most this many results: half are the best, half an even sample of the rest."""
_MAX_TRIES = 12


def suggest(trial: optuna.Trial, space: Space, given: Mapping[str, Any] | None = None) -> Values:
    """Suggest all of a trial's values, except that those in ``given`` are kept as they are."""
    values = dict(space.fixed)
    for name, entry in space.searched.items():
        if not space.is_active(name, values):
            values[name] = space.defaults[name]
        elif given and name in given:
            values[name] = given[name]
        elif isinstance(entry, Choice):
            options = {_option(option): option for option in entry.options}
            values[name] = options[trial.suggest_categorical(name, list(options))]
        elif isinstance(entry.low, int):
            high, step = int(entry.high), int(entry.step or 1)
            values[name] = trial.suggest_int(name, entry.low, high, step=step, log=entry.log)
        else:
            drawn = trial.suggest_float(name, entry.low, entry.high, step=entry.step, log=entry.log)
            values[name] = entry.nearest(drawn) if entry.step else drawn
    return values


def as_optuna(space: Space, values: Values, value: float | None = None) -> FrozenTrial:
    """Build an Optuna trial, which is complete if it has a ``value`` and running otherwise."""
    active = {n: entry for n, entry in space.searched.items() if space.is_active(n, values)}
    return create_trial(
        state=TrialState.RUNNING if value is None else TrialState.COMPLETE,
        value=value,
        params={name: _option(values[name]) for name in active},
        distributions={name: _distribution(entry) for name, entry in active.items()},
    )


class Sampler:
    """Draws the configurations of one pack, and never returns the same values twice."""

    def __init__(
        self,
        space: Space,
        kind: str,
        seed: Sequence[int],
        ranked: Sequence[Values],
        pending: Iterable[Values],
        seen: set[str],
    ) -> None:
        """``ranked`` holds the trials with results, best first. ``seen`` holds every `identity`."""
        self._space, self._kind, self._seen = space, kind, seen
        self._rng = np.random.default_rng(seed)
        self._history: list[FrozenTrial] = []
        if kind != "random":
            ranks = np.arange(len(ranked))
            if len(ranked) > _HISTORY:
                rest = np.linspace(_HISTORY // 2, len(ranked) - 1, _HISTORY // 2).astype(int)
                ranks = np.concatenate([ranks[: _HISTORY // 2], rest])
            # Shuffle them, because TPE gives less weight to the trials that were added first.
            for rank in self._rng.permutation(ranks):
                score = NormalDist().inv_cdf((rank + 0.5) / len(ranked))
                self._history.append(as_optuna(space, ranked[rank], score))
            self._history += [as_optuna(space, values) for values in pending]
        self._study = optuna.create_study(sampler=self._sampler(kind))
        self._study.add_trials(self._history)

    def draw(self, given: Mapping[str, Any] | None = None) -> Values | None:
        """Draw a new configuration with the ``given`` values, or return None if none is found."""
        study = self._study
        for _ in range(_MAX_TRIES):
            values = suggest(study.ask(), self._space, given)
            if identity(values) not in self._seen:
                self._seen.add(identity(values))
                return values
            study = optuna.create_study(sampler=self._sampler("random"))
        return None

    def _sampler(self, kind: str) -> optuna.samplers.BaseSampler:
        seed = int(self._rng.integers(2**32))
        if kind == "random":
            return optuna.samplers.RandomSampler(seed)
        if kind == "gp":
            return optuna.samplers.GPSampler(seed=seed, warn_independent_sampling=False)
        return optuna.samplers.TPESampler(seed=seed)


def identity(values: Values) -> str:
    return json.dumps(values, sort_keys=True)


def _option(option: Any) -> Any:
    """Encode a list or a mapping as JSON, because Optuna accepts neither as an option."""
    return json.dumps(option) if isinstance(option, list | dict) else option


def _distribution(entry: Range | Choice) -> BaseDistribution:
    if isinstance(entry, Choice):
        return CategoricalDistribution([_option(option) for option in entry.options])
    if isinstance(entry.low, int):
        return IntDistribution(entry.low, int(entry.high), entry.log, int(entry.step or 1))
    return FloatDistribution(entry.low, entry.high, entry.log, entry.step)
