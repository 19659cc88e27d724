"""Derives each baseline's search space from the method's, so that the comparison is fair."""

import math
from collections.abc import Mapping
from typing import Any

from sweeps.spec.domains import Range
from sweeps.spec.space import MODEL, Space
from trainables.data.dataset import Dataset
from trainables.errors import InputError
from trainables.methods import get_method
from trainables.methods.base import Method


def baseline_params(name: str, main: Space, dataset: Dataset) -> dict[str, Any]:
    """Return the entries that replace those of a baseline's default space.

    The baseline gets the method's model and the parameters that it declares as inherited. Its
    training lengths scale as the user's did, and its learning rates widen to include the user's.
    If it searches the strength of augmentation, that range is centred as the user's value is.
    """
    baseline, main_params = get_method(name), main.plain()
    declared, known = baseline.params, baseline.params.model_fields
    own, params = baseline.space(dataset), {}
    default = Space(main.name, main.model, {}, main.method.space(dataset))
    inherited = (declared.inherited | declared.inherited_if_chosen) & known.keys()
    for key in declared.inherited_if_chosen:
        if main.extremes(key) == default.extremes(key) or not _accepts(baseline, key, main):
            main_params.pop(key, None)
    for key, entry in main_params.items():
        if key.startswith(MODEL) or key in inherited:
            unknown = main.conditions.get(key, {}).keys() - inherited
            if any(not parent.startswith(MODEL) for parent in unknown):
                entry = {part: value for part, value in entry.items() if part != "when"}
            params[key] = entry

    if isinstance(searched := own.get("augment"), Mapping) and main.fixed.get("augment"):
        scaled = {end: searched[end] * main.fixed["augment"] for end in ("low", "high")}
        params["augment"] = {**searched, **scaled}

    steps_ratio = _max_steps(main) / max(_max_steps(default), 1)
    epochs_ratio = max(main.extremes("epochs")) / max(default.extremes("epochs"))
    for key in known.keys() & {*declared.epoch_lengths, *declared.trial_lengths}:
        factor = steps_ratio if key in declared.trial_lengths else steps_ratio / epochs_ratio
        params[key] = _scaled(own.get(key, known[key].default), factor)

    if known["optimizer"].default in main.extremes("optimizer"):
        for key in declared.learning_rates:
            if isinstance(own.get(key), Mapping) and main.extremes(key) != default.extremes(key):
                ends = (own[key]["low"], own[key]["high"], *main.extremes(key))
                params[key] = own[key] | {"low": min(ends), "high": max(ends)}
    return params


def _accepts(method: Method, key: str, space: Space) -> bool:
    try:
        for value in space.extremes(key):
            method.params.parse({key: value})
    except InputError:
        return False
    return True


def _max_steps(space: Space) -> int:
    values = dict(space.fixed)
    for name, entry in space.searched.items():
        is_count = isinstance(entry, Range) or all(type(o) is int for o in entry.options)
        values[name] = max(space.extremes(name)) if is_count else space.extremes(name)[0]
    return space.steps(values)


def _scaled(entry: Any, factor: float) -> Any:
    if isinstance(entry, Mapping):
        return {**entry, **{end: _scaled(entry[end], factor) for end in ("low", "high")}}
    return math.ceil(round(entry * factor, 6))
