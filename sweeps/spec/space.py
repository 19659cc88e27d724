"""Defines a search space, whose parameters are fixed, ranges or choices, and may be conditional."""

from collections.abc import Mapping
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any

from sweeps.spec.domains import Choice, Condition, Range, read_entry
from sweeps.spec.schema import Spec
from trainables.errors import InputError, choices, shown
from trainables.methods import get_method
from trainables.models import (
    DEFAULT_MODELS,
    ENCODER_KEYS,
    MODELS,
    ON_ENCODERS,
    parse_model,
    with_default_name,
)
from trainables.settings import Settings

MODEL = "model."
_NOT_SEARCHED = ("name", "factory", "init")
_DECIDE_THE_DATA = ("finetune", "max_unlabeled", "layer")


class Space:
    """A space is validated against its method's parameters. ``model.<name>`` is a model setting."""

    def __init__(
        self,
        method: str,
        model: Mapping[str, Any],
        params: Mapping[str, Any],
        defaults: Mapping[str, Any] | None = None,
    ) -> None:
        """Start from ``defaults``, the method's own space, and override it with ``params``."""
        self.name = method
        self.method = get_method(method)
        self.model = parse_model(model).model_dump(mode="json")
        own = self.method.params().model_dump(mode="json")
        fixed = _NOT_SEARCHED + (() if "factory" in self.model else _DECIDE_THE_DATA)
        settings = {MODEL + k: v for k, v in self.model.items() if k not in fixed}
        given = {k: v for k, v in (defaults or {}).items() if not isinstance(v, Mapping | list)}
        self.defaults: dict[str, Any] = own | settings | given
        """A parameter takes its value from here when it isn't searched."""
        self.fixed: dict[str, Any] = own
        self.searched: dict[str, Range | Choice] = {}
        """Each parameter comes after those that it depends on."""
        self.conditions: dict[str, Condition] = {}
        for name, entry in {**(defaults or {}), **params}.items():
            self._add(name, entry)
        for name in [name for name in self.conditions if name not in params]:
            self._resolve_condition(name)
        self._sort_by_dependency()

    def plain(self) -> dict[str, Any]:
        """Return the space as a spec's ``params``, with every default filled in."""
        fixed = {name: [v] if isinstance(v, list) else v for name, v in self.fixed.items()}
        return {name: self.plain_entry(name) for name in self.searched} | fixed

    def plain_entry(self, name: str) -> Any:
        entry = self.searched[name].plain()
        if name not in self.conditions:
            return entry
        domain = entry if isinstance(entry, dict) else {"options": entry}
        return domain | {"when": self.conditions[name]}

    def is_active(self, name: str, values: Mapping[str, Any]) -> bool:
        return all(values[key] in allowed for key, allowed in self.conditions.get(name, {}).items())

    def nearest(self, wanted: Mapping[str, Any]) -> dict[str, Any]:
        """Return the point nearest to ``wanted``, using the default for any value it omits."""
        values = dict(self.fixed)
        for name, entry in self.searched.items():
            value = wanted.get(name, self.defaults.get(name))
            active = self.is_active(name, values)
            values[name] = entry.nearest(value) if active else self.defaults[name]
        return values

    def middle(self) -> dict[str, Any]:
        """Return the middle of each range, on its own scale."""
        return {name: e.middle() for name, e in self.searched.items() if isinstance(e, Range)}

    def extremes(self, name: str) -> tuple[Any, ...]:
        """Return a parameter's fixed value, options or range ends, or nothing if it is unknown."""
        entry = self.searched.get(name)
        if entry is None:
            return (self.fixed[name],) if name in self.fixed else ()
        return entry.options if isinstance(entry, Choice) else (entry.low, entry.high)

    def models(self) -> list[dict[str, Any]]:
        """Return the model's settings at the extremes of the space, varying one at a time."""
        names = [name for name in (*self.searched, *self.fixed) if name.startswith(MODEL)]
        first = {name: self.extremes(name)[0] for name in names}
        moved = [first | {name: value} for name in names for value in self.extremes(name)[1:]]
        return [self.separate(values)[0] for values in (first, *moved)]

    def pack_wide(self) -> list[str]:
        """Return the searched parameters that must be equal for all members of a pack."""
        return [name for name in self.searched if name not in self.method.params.per_member]

    def separate(self, values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Split a trial's values into the model's settings and the method's parameters."""
        own = {name: value for name, value in values.items() if not name.startswith(MODEL)}
        model = {name.removeprefix(MODEL): v for name, v in values.items() if name not in own}
        return self.model | model, own

    def parse(self, values: Mapping[str, Any]) -> Any:
        return self.method.params.parse(self.separate(values)[1])

    def steps(self, values: Mapping[str, Any]) -> int:
        return self.method.steps(self.parse(values))

    def _add(self, name: str, entry: Any) -> None:
        # A user's factory may take settings of any name, which can't be checked here.
        is_setting = name.startswith(MODEL) and name.removeprefix(MODEL) not in _NOT_SEARCHED
        if name not in self.defaults and not ("factory" in self.model and is_setting):
            near = MODEL + name if MODEL + name in self.defaults else name
            raise InputError(
                f"params: {self.name} has no parameter {shown(name)}. "
                + choices(near, self.defaults)
            )
        self._put(name, *read_entry(name, entry, partial(self._parse_value, name)))

    def _put(self, name: str, domain: Range | Choice, condition: Condition) -> None:
        self.fixed.pop(name, None)
        if condition:
            self.conditions[name] = condition
        if isinstance(domain, Choice) and len(domain.options) == 1 and not condition:
            self.searched.pop(name, None)
            self.fixed[name] = domain.options[0]
        else:
            self.searched[name] = domain

    def _resolve_condition(self, name: str) -> None:
        """Fix a default entry whose condition never holds. Drop a condition that always holds."""
        outcomes = [
            {value in allowed for value in self._options(parent)}
            for parent, allowed in self.conditions[name].items()
        ]
        if {False} in outcomes and name in self.defaults:
            del self.conditions[name]
            self._put(name, Choice((self.defaults[name],)), {})
        elif all(outcome == {True} for outcome in outcomes):
            del self.conditions[name]
            self._put(name, self.searched[name], {})

    def _options(self, name: str) -> tuple[Any, ...]:
        """Return every value that a parameter can take, or nothing if it is a range or unknown."""
        if isinstance(self.searched.get(name), Range):
            return ()
        inactive = [self.defaults.get(name)] if name in self.conditions else []
        return (*self.extremes(name), *inactive)

    def _parse_value(self, name: str, value: Any) -> Any:
        """Validate one value, and convert it to its parameter's type."""
        key = name.removeprefix(MODEL)
        if key == name:
            parsed: Settings = self.method.params.parse({key: value}, "params")
        else:
            try:
                parsed = parse_model(self.model | {key: value})
            except InputError as error:
                raise InputError(f"params.{error}") from None
        return parsed.model_dump(mode="json")[key]

    def _sort_by_dependency(self) -> None:
        for name, condition in self.conditions.items():
            if name not in self.defaults:
                raise InputError(
                    f"params.{name}: give it a value under model too, for when it isn't searched."
                )
            for parent, allowed in condition.items():
                if parent not in self.defaults or isinstance(self.searched.get(parent), Range):
                    names = [k for k, entry in self.searched.items() if isinstance(entry, Choice)]
                    raise InputError(
                        f"params.{name}.when: {shown(parent)} is no parameter with options. "
                        + choices(parent, names)
                    )
                if parent not in self.searched:  # a model setting may not be in `fixed` yet
                    self.fixed.setdefault(parent, self.defaults[parent])
                condition[parent] = [self._parse_value(parent, value) for value in allowed]
        try:
            graph = {name: self.conditions.get(name, {}) for name in self.searched}
            names = list(TopologicalSorter(graph).static_order())
        except CycleError as error:
            cycle = ", ".join(error.args[1])
            raise InputError(f"params: these depend on each other: {cycle}") from None
        self.searched = {name: self.searched[name] for name in names if name in self.searched}


def model_keys(spec: Spec) -> set[str]:
    """Return the model's settings that the spec names, under ``model`` or ``params``."""
    searched = (name.removeprefix(MODEL) for name in spec.params if name.startswith(MODEL))
    return {*spec.model, *searched}


def asks_for_encoder(spec: Spec) -> bool:
    return "factory" not in spec.model and bool(model_keys(spec) & ENCODER_KEYS)


def check_space(spec: Spec) -> None:
    """Check the space before the data is read, using the default model that fits it best."""
    named = model_keys(spec)
    models = [with_default_name(spec.model, kind) for kind in DEFAULT_MODELS]
    kinds: Mapping[str, type[Settings]] = MODELS
    if asks_for_encoder(spec):
        kinds = ON_ENCODERS
        models = [{"name": name, "encoder": "default", **spec.model} for name in kinds]
    if "factory" not in spec.model and "name" not in spec.model:
        models.sort(key=lambda model: -len(named & kinds[model["name"]].model_fields.keys()))
    Space(spec.method, models[0], spec.params)
