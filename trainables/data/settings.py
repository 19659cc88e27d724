"""Defines the ``data`` section of a spec."""

import re
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from trainables.settings import PositiveCount, Seed, Settings

DIGITS = "digits"
_SECRET = re.compile(r"sig=|[?&]\w*(secret_key|token)=", re.IGNORECASE)


def no_credentials(location: str) -> str:
    if "://" in location and (urlsplit(location).password or _SECRET.search(location)):
        raise ValueError("holds a credential, which would be saved. Pass it in the environment.")
    return location


def _held_out(value: Any) -> int | float | str:
    if isinstance(value, str) and value.removesuffix("%").strip().replace(".", "", 1).isdigit():
        value = float(value[:-1]) / 100 if value.endswith("%") else float(value)
    if isinstance(value, str) and value:
        return no_credentials(value)
    if type(value) is float and 0 < value < 1:
        return value
    is_whole_float = type(value) is float and value > 1 and value.is_integer()
    if is_whole_float or (type(value) is int and value >= 1):
        return int(value)
    raise ValueError("should be a count of rows, a fraction between 0 and 1, or a path")


Location = Annotated[str, Field(min_length=1), AfterValidator(no_credentials)]
HeldOut = Annotated[Any, PlainValidator(_held_out)]
_ONE_OR_MANY = BeforeValidator(
    lambda v: v if isinstance(v, list | tuple) else [v] * (v is not None)
)
Names = Annotated[tuple[str, ...], _ONE_OR_MANY]


class DataSettings(Settings):
    """These settings locate the examples and split them. docs/data.md explains each key."""

    source: Location
    target: str | None = None
    labeled: PositiveCount | None = None
    unlabeled: Annotated[tuple[Location, ...], _ONE_OR_MANY] = ()
    validation: HeldOut | None = None
    test: HeldOut = 0.2
    seed: Seed = 0
    group: str | None = None
    input: str | None = None
    task: Literal["classify", "transcribe"] | None = None
    image_size: Annotated[PositiveCount, Field(ge=8, le=1024)] | None = None
    sample_rate: Annotated[PositiveCount, Field(ge=4000, le=96_000)] | None = None
    ignore: Names = ()
    keep: Names = ()
    categorical: Names = ()
    decimal: Literal[".", ","] | None = None
    no_label: Names | None = None
    label_case: Literal["merge", "distinct"] | None = None
    refit: bool = False
    """If true, the validation rows are trained on too. Only the ``train`` command allows it."""

    def locations(self) -> list[tuple[str, str]]:
        """Return the key and location of each file or folder that is named, the source first."""
        named: list[tuple[str, Any]] = [("source", self.source)]
        named += [("unlabeled", place) for place in self.unlabeled]
        named += [("validation", self.validation), ("test", self.test)]
        return [(key, place) for key, place in named if isinstance(place, str)]
