"""Gives each baseline a space as fair as the method's own."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from sweeps.spec.domains import Range
from sweeps.spec.space import MODEL, Space
from trainables.data.dataset import Dataset
from trainables.errors import InputError
from trainables.methods import get_method
from trainables.methods.base import Method

_SHARED = frozenset(
    {"epochs", "labeled_batch", "unlabeled_batch", "precision", "micro_batch"}
    | {"augment", "noise", "flip", "label_smoothing", "schedule", "warmup_steps", "clip_norm"}
    | {"unsupervised_loss", "temperature", "mask_start", "mask_span", "codes"}
)
_RATES = ("alpha", "rho", "tau", "lr")
_EACH_EPOCH, _ONCE = ("n1", "n2", "steps_per_epoch"), ("n3",)


def baseline_params(name: str, main: Space, dataset: Dataset) -> dict[str, Any]:
    """What overrides the baseline's default space: the method's model, augmentation and batches.

    Its lengths grow or shrink as the user's did from the method's defaults, and its rates are
    widened to take in the user's.
    """
    baseline, theirs = get_method(name), main.plain()
    known = baseline.params.model_fields
    own, params = baseline.space(dataset), {}
    default = Space(main.name, main.model, {}, main.method.space(dataset))
    # Only a user's choice of loss carries over, and only to a baseline that can take it.
    losses = main.extremes("unsupervised_loss")
    if losses == default.extremes("unsupervised_loss") or not _takes(baseline, losses):
        theirs.pop("unsupervised_loss", None)
    for key, entry in theirs.items():
        if key.startswith(MODEL) or (key in _SHARED and key in known):
            unknown = main.conditions.get(key, {}).keys() - (_SHARED & known.keys())
            if any(not parent.startswith(MODEL) for parent in unknown):
                entry = {part: value for part, value in entry.items() if part != "when"}
            params[key] = entry

    longer = _most_steps(main) / max(_most_steps(default), 1)
    more_epochs = max(main.extremes("epochs")) / max(default.extremes("epochs"))
    for key in known.keys() & {*_EACH_EPOCH, *_ONCE}:
        entry = own.get(key, known[key].default)
        params[key] = _scaled(entry, longer if key in _ONCE else longer / more_epochs)

    if known["optimizer"].default in main.extremes("optimizer"):
        for key in _RATES:
            if isinstance(own.get(key), Mapping) and main.extremes(key) != default.extremes(key):
                ends = (own[key]["low"], own[key]["high"], *main.extremes(key))
                params[key] = own[key] | {"low": min(ends), "high": max(ends)}
    return params


def _takes(method: Method, losses: Iterable[str]) -> bool:
    try:
        for loss in losses:
            method.params.parse({"unsupervised_loss": loss})
    except InputError:
        return False
    return True


def _most_steps(space: Space) -> int:
    values = dict(space.fixed)
    for name, entry in space.searched.items():
        is_count = isinstance(entry, Range) or all(type(o) is int for o in entry.options)
        values[name] = max(space.extremes(name)) if is_count else space.extremes(name)[0]
    return space.method.steps(space.parse(values))


def _scaled(entry: Any, factor: float) -> Any:
    if isinstance(entry, Mapping):
        return {**entry, **{end: _scaled(entry[end], factor) for end in ("low", "high")}}
    return math.ceil(round(entry * factor, 6))
