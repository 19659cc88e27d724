"""A search space: each parameter fixed, a range or a choice."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sweeps.spec import Spec
from trainables.errors import InputError, choices, shown
from trainables.methods import get_method
from trainables.models import DEFAULT_MODELS, MODELS, parse_model, with_default_name
from trainables.settings import NonNegative, Positive, Settings

MODEL = "model."
_NOT_SEARCHED = ("name", "factory", "init")


class _Bounds(Settings):
    low: NonNegative
    high: NonNegative
    log: bool = False
    step: Positive | None = None


@dataclass(frozen=True)
class Range:
    """Of whole numbers if ``low`` is one."""

    low: float
    high: float
    log: bool
    step: float | None

    def plain(self) -> dict[str, Any]:
        extras = {"log": self.log, "step": self.step}
        return {"low": self.low, "high": self.high} | {k: v for k, v in extras.items() if v}


@dataclass(frozen=True)
class Choice:
    options: tuple[Any, ...]

    def plain(self) -> list[Any]:
        return list(self.options)


class Space:
    """Validated against the method's parameters. ``model.<name>`` is a setting of the model."""

    def __init__(self, method: str, model: Mapping[str, Any], params: Mapping[str, Any]) -> None:
        self._method_name = method
        self.method = get_method(method)
        self.model = parse_model(model).model_dump(mode="json")
        self.fixed: dict[str, Any] = self.method.params().model_dump(mode="json")
        self.searched: dict[str, Range | Choice] = {}
        self._names = [
            *self.fixed,
            *(MODEL + name for name in self.model if name not in _NOT_SEARCHED),
        ]
        for name, entry in params.items():
            self._add(name, entry)

    def plain(self) -> dict[str, Any]:
        """As a spec's ``params``, with every default filled in."""
        fixed = {name: [v] if isinstance(v, list) else v for name, v in self.fixed.items()}
        return {name: entry.plain() for name, entry in self.searched.items()} | fixed

    def extremes(self, name: str) -> tuple[Any, ...]:
        """A parameter's fixed value, its options or the ends of its range. Empty if unknown."""
        entry = self.searched.get(name)
        if entry is None:
            return (self.fixed[name],) if name in self.fixed else ()
        return entry.options if isinstance(entry, Choice) else (entry.low, entry.high)

    def models(self) -> list[dict[str, Any]]:
        """The model's settings at the extremes of the space, one setting moved at a time."""
        names = [name for name in (*self.searched, *self.fixed) if name.startswith(MODEL)]
        first = {name: self.extremes(name)[0] for name in names}
        moved = [first | {name: value} for name in names for value in self.extremes(name)[1:]]
        return [self.separate(values)[0] for values in (first, *moved)]

    def pack_wide(self) -> list[str]:
        """The searched parameters in which members of one pack can't differ."""
        return [name for name in self.searched if name not in self.method.params.per_member]

    def separate(self, values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """A trial's values as the model's settings and the method's parameters."""
        own = {name: value for name, value in values.items() if not name.startswith(MODEL)}
        model = {name.removeprefix(MODEL): v for name, v in values.items() if name not in own}
        return self.model | model, own

    def steps(self, values: Mapping[str, Any]) -> int:
        return self.method.steps(self.method.params.parse(self.separate(values)[1]))

    def _add(self, name: str, entry: Any) -> None:
        # Only a factory knows its own settings.
        is_setting = "factory" in self.model and name.startswith(MODEL)
        if name not in self._names and not (is_setting and name[len(MODEL) :] not in _NOT_SEARCHED):
            near = MODEL + name if MODEL + name in self._names else name
            raise InputError(
                f"params: {self._method_name} has no parameter {shown(name)}. "
                + choices(near, self._names)
            )
        self.fixed.pop(name, None)
        found = (
            self._range(name, entry) if isinstance(entry, Mapping) else self._choice(name, entry)
        )
        if isinstance(found, Choice) and len(found.options) == 1:
            self.fixed[name] = found.options[0]
        else:
            self.searched[name] = found

    def _choice(self, name: str, entry: Any) -> Choice:
        options = [self._value(name, v) for v in (entry if isinstance(entry, list) else [entry])]
        if not options:
            raise InputError(f"params.{name}: a choice needs at least one option; found []")
        return Choice(tuple({json.dumps(option): option for option in options}.values()))

    def _range(self, name: str, entry: Mapping[str, Any]) -> Range | Choice:
        bounds = _Bounds.parse(entry, f"params.{name}")
        low, high = self._value(name, entry["low"]), self._value(name, entry["high"])
        step: Any = bounds.step
        if {type(low), type(high)} == {int, float}:
            low, high = float(low), float(high)
        problem = None
        if type(low) not in (int, float):
            problem = "is not a number, so it takes a list of options, not a range"
        elif low > high:
            problem = "low should not be above high"
        elif bounds.log and (low <= 0 or step):
            problem = "a log range needs low above 0, and no step"
        elif step and type(low) is int and not step.is_integer():
            problem = "the step of a whole number should be whole"
        elif step and abs((high - low) / step - round((high - low) / step)) > 1e-9:
            problem = "steps from low should land on high"
        if problem:
            raise InputError(f"params.{name}: {problem}; found {shown(dict(entry))}")
        if low == high:
            return Choice((low,))
        return Range(low, high, bounds.log, step and type(low)(step))

    def _value(self, name: str, value: Any) -> Any:
        """One value, checked and in its parameter's own type."""
        key = name.removeprefix(MODEL)
        if key == name:
            parsed: Settings = self.method.params.parse({key: value}, "params")
        else:
            try:
                parsed = parse_model(self.model | {key: value})
            except InputError as error:
                raise InputError(f"params.{error}") from None
        return parsed.model_dump(mode="json")[key]


def check_space(spec: Spec) -> None:
    """Before the data is read: check the space, with the default model that fits it best."""
    named = {*spec.model, *(name.removeprefix(MODEL) for name in spec.params)}
    models = [with_default_name(spec.model, kind) for kind in DEFAULT_MODELS]
    if "factory" not in spec.model and "name" not in spec.model:
        models.sort(key=lambda model: -len(named & MODELS[model["name"]].model_fields.keys()))
    Space(spec.method, models[0], spec.params)
