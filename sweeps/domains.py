"""The values that one searched parameter may take."""

import math
from dataclasses import dataclass
from typing import Any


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

    def count(self) -> float:
        """How many values it has."""
        step = self.step or isinstance(self.low, int)
        return round((self.high - self.low) / step) + 1 if step else math.inf

    def nearest(self, value: Any) -> Any:
        value = min(max(value, self.low), self.high) if isinstance(value, int | float) else self.low
        if step := self.step or isinstance(self.low, int):
            value = min(self.low + round((value - self.low) / step) * step, self.high)
            value = float(f"{value:.12g}")  # 0.1 + 0.2 is a grid's 0.3
        return type(self.low)(value)

    def position(self, value: float) -> float:
        """From 0 at ``low`` to 1 at ``high``, on the range's own scale."""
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
