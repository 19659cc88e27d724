"""Defines the range or choice that a parameter is searched over, and parses it from a spec."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from trainables.errors import InputError, shown
from trainables.settings import Settings

Condition = dict[str, list[Any]]
"""A parameter is searched only when each parameter named here has one of the listed values."""
_Check = Callable[[Any], Any]


@dataclass(frozen=True)
class Range:
    """A range holds integers if ``low`` is an int, and real numbers otherwise."""

    low: float
    high: float
    log: bool
    step: float | None

    def plain(self) -> dict[str, Any]:
        extras = {"log": self.log, "step": self.step}
        return {"low": self.low, "high": self.high} | {k: v for k, v in extras.items() if v}

    def count(self) -> float:
        """Return the number of values, which is infinite for real numbers without a step."""
        step = self.step or isinstance(self.low, int)
        return round((self.high - self.low) / step) + 1 if step else math.inf

    def nearest(self, value: Any) -> Any:
        value = min(max(value, self.low), self.high) if isinstance(value, int | float) else self.low
        if step := self.step or isinstance(self.low, int):
            value = min(self.low + round((value - self.low) / step) * step, self.high)
            value = float(f"{value:.12g}")  # so that 0.1 + 0.2 equals the grid's 0.3
        return type(self.low)(value)

    def middle(self) -> float:
        return math.sqrt(self.low * self.high) if self.log else (self.low + self.high) / 2

    def position(self, value: float) -> float:
        """Map ``value`` to 0 at ``low`` and 1 at ``high``, on the range's linear or log scale."""
        low, high, value = (math.log(v) if self.log else v for v in (self.low, self.high, value))
        return (value - low) / (high - low)


@dataclass(frozen=True)
class Choice:
    options: tuple[Any, ...]

    def plain(self) -> list[Any]:
        return list(self.options)

    def count(self) -> float:
        return len(self.options)

    def nearest(self, value: Any) -> Any:
        return value if value in self.options else self.options[0]


class _Entry(Settings):
    low: float | None = None
    high: float | None = None
    log: bool = False
    step: float | None = None
    options: list[Any] | None = None
    when: dict[str, Any] | None = None


def read_entry(name: str, entry: Any, check: _Check) -> tuple[Range | Choice, Condition]:
    """Parse an entry of ``params``. ``check`` validates one value and converts its type."""
    if not isinstance(entry, Mapping):
        return _choice(name, _as_list(entry), check), {}
    parts = _Entry.parse(entry, f"params.{name}")
    condition = {parent: _as_list(values) for parent, values in (parts.when or {}).items()}
    if parts.options is None:
        return _range(name, entry, parts, check), condition
    return _choice(name, parts.options, check), condition


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _choice(name: str, given: list[Any], check: _Check) -> Choice:
    if not given:
        raise InputError(f"params.{name}: a choice needs at least one option; found []")
    return Choice(tuple({json.dumps(option): option for option in map(check, given)}.values()))


def _range(name: str, entry: Mapping[str, Any], parts: _Entry, check: _Check) -> Range | Choice:
    for end in ("low", "high"):
        if entry.get(end) is None:
            raise InputError(f"params.{name}.{end}: is required, or else a list of options")
    low, high = check(entry["low"]), check(entry["high"])
    step: Any = parts.step
    if {type(low), type(high)} == {int, float}:
        low, high = float(low), float(high)
    problem = None
    if type(low) not in (int, float):
        problem = "is not a number, so it takes a list of options, not a range"
    elif low > high:
        problem = "low should not be above high"
    elif parts.log and (low <= 0 or step):
        problem = "a log range needs low above 0, and no step"
    elif step is not None and not (step > 0 and (type(low) is float or step.is_integer())):
        problem = "the step should be above 0, and whole for a whole number"
    elif step and abs((high - low) / step - round((high - low) / step)) > 1e-9:
        problem = "steps from low should land on high"
    if problem:
        raise InputError(f"params.{name}: {problem}; found {shown(dict(entry))}")
    if low == high:
        return Choice((low,))
    return Range(low, high, parts.log, step and type(low)(step))
