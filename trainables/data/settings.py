"""The ``data`` section of a spec."""

from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from trainables.settings import PositiveCount, Seed, Settings

DIGITS = "digits"


def _no_credentials(location: str) -> str:
    if "://" in location and (urlsplit(location).password or "sig=" in location.lower()):
        raise ValueError("holds a credential, which would be saved. Pass it in the environment.")
    return location


def _held_out(value: Any) -> int | float | str:
    if isinstance(value, str) and value.removesuffix("%").strip().replace(".", "", 1).isdigit():
        value = float(value[:-1]) / 100 if value.endswith("%") else float(value)
    if isinstance(value, str) and value:
        return _no_credentials(value)
    if type(value) is float and 0 < value < 1:
        return value
    if (type(value) is int and value >= 1) or (
        type(value) is float and value > 1 and value.is_integer()
    ):
        return int(value)
    raise ValueError("should be a count of rows, a share between 0 and 1, or a path")


Location = Annotated[str, Field(min_length=1), AfterValidator(_no_credentials)]
HeldOut = Annotated[Any, PlainValidator(_held_out)]
Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda v: v if isinstance(v, list | tuple) else [v])
]


class DataSettings(Settings):
    """Where the examples are and how they are split. docs/data.md explains each key."""

    source: Location
    target: str | None = None
    labeled: PositiveCount | None = None
    unlabeled: Location | None = None
    validation: HeldOut | None = None
    test: HeldOut = 0.2
    seed: Seed = 0
    group: str | None = None
    ignore: Names = ()
    keep: Names = ()
    categorical: Names = ()
    decimal: Literal[".", ","] | None = None
    no_label: Names | None = None
    label_case: Literal["merge", "distinct"] | None = None

    def locations(self) -> dict[str, str]:
        """The keys that name a file or folder, with what they name."""
        keys = ("source", "unlabeled", "validation", "test")
        return {key: value for key in keys if isinstance(value := getattr(self, key), str)}
