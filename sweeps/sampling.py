"""Asks Optuna for trials, a pack at a time."""

import json
from typing import Any

import numpy as np
import optuna

from sweeps.space import Range, Space
from sweeps.spec import Search


def ask_pack(
    study: optuna.Study, space: Space, search: Search, size: int
) -> list[tuple[optuna.Trial, dict[str, Any]]]:
    """New trials with all their values. The first chooses those that the whole pack must share."""
    pack: list[tuple[optuna.Trial, dict[str, Any]]] = []
    for _ in range(size):
        study.sampler = _sampler(search, len(study.get_trials(deepcopy=False)))
        if pack and space.pack_wide():
            study.enqueue_trial({name: pack[0][0].params[name] for name in space.pack_wide()})
        trial = study.ask()
        pack.append((trial, space.fixed | _suggest(trial, space)))
    return pack


def _sampler(search: Search, drawn: int) -> optuna.samplers.BaseSampler:
    # Seeded by the trial's place in the study, so a resumed sweep never repeats a draw.
    seed = int(np.random.SeedSequence([search.seed, drawn]).generate_state(1)[0])
    if search.sampler == "random":
        return optuna.samplers.RandomSampler(seed)
    return optuna.samplers.TPESampler(seed=seed)


def _suggest(trial: optuna.Trial, space: Space) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, entry in space.searched.items():
        if not isinstance(entry, Range):
            # Optuna takes no lists as options, so they go by their JSON.
            options = {json.dumps(o) if isinstance(o, list) else o: o for o in entry.options}
            values[name] = options[trial.suggest_categorical(name, list(options))]
        elif isinstance(entry.low, int):
            step = int(entry.step or 1)
            values[name] = trial.suggest_int(
                name, entry.low, int(entry.high), step=step, log=entry.log
            )
        else:
            values[name] = trial.suggest_float(
                name, entry.low, entry.high, step=entry.step, log=entry.log
            )
    return values
