"""Defines the ``data`` section of a spec."""

import codecs
import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from trainables.settings import PositiveCount, Seed, Settings

DIGITS = "digits"
_SECRET = re.compile(r"sig=|[?&]\w*(secret_key|token)=", re.IGNORECASE)


def is_frame(value: Any) -> bool:
    """Return whether this is a table in memory: pandas', Arrow's or Hugging Face's."""
    return any(hasattr(type(value), mark) for mark in ("columns", "column_names", "with_format"))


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


def _held_out_or_none(value: Any) -> int | float | str:
    return 0 if type(value) is not bool and value in (0, "0", "0%") else _held_out(value)


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("should be an encoding such as utf-8, cp1252 or utf-16") from None
    return "utf-8" if codecs.lookup(name).name == "utf-8-sig" else codecs.lookup(name).name


def _markers(value: Any) -> Any:
    """YAML reads the marker ``null`` as no value at all."""
    if isinstance(value, list | tuple):
        return ["null" if marker is None else marker for marker in value]
    return value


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
    more_labels: Annotated[tuple[Location, ...], _ONE_OR_MANY] = ()
    validation: HeldOut | None = None
    test: Annotated[Any, PlainValidator(_held_out_or_none)] = 0.2
    test_rows: str | None = None
    """A warm start fills this in with `pack_rows`, if the seed wouldn't draw the same test rows."""
    seed: Seed = 0
    positive: Annotated[str, BeforeValidator(str)] | None = None
    group: str | None = None
    input: str | None = None
    task: Literal["classify", "transcribe"] | None = None
    image_size: Annotated[PositiveCount, Field(ge=8, le=1024)] | None = None
    sample_rate: Annotated[PositiveCount, Field(ge=4000, le=96_000)] | None = None
    decoder: Literal["beam", "greedy"] = "beam"
    lm_text: Location | None = None
    ignore: Names = ()
    keep: Names = ()
    categorical: Names = ()
    text: Names = ()
    day_first: bool | None = None
    decimal: Literal[".", ","] | None = None
    no_label: Annotated[Names | None, BeforeValidator(_markers)] = None
    label_case: Literal["merge", "distinct"] | None = None
    encoding: Annotated[str, AfterValidator(_encoding)] = "utf-8"
    header: bool | None = None
    sheet: str | None = None
    class_folder: Literal["top", "parent"] | None = None
    media_folder: str | None = None
    time_unit: Literal["seconds", "milliseconds", "samples"] | None = None
    copies: Literal["remove", "keep"] = "remove"
    reshape: bool = True
    """If true, skewed and heavy-tailed numbers are moved toward their ranks."""
    format_1: bool = False
    """A sweep or config stored in format 1 is read by that format's rules, to get the same data."""
    refit: bool | None = None
    """If true, the final model learns from the validation rows too. `for_a_sweep` has a default."""

    def for_a_sweep(self) -> Self:
        """Refit unless the spec says exactly what to train on, as one that follows a paper does."""
        is_exact = self.labeled is not None or isinstance(self.validation, str)
        return self.model_copy(update={"refit": not is_exact}) if self.refit is None else self

    @property
    def codec(self) -> str:
        """Return the codec for text files, which drops any byte-order mark."""
        return "utf-8-sig" if self.encoding == "utf-8" else self.encoding

    def for_reading(self, key: str) -> Self:
        """Return the settings for the files of ``key``. Further labels come as `suggest` writes
        them, whatever the source's layout."""
        if key != "more_labels":
            return self
        usual = dict.fromkeys(("input", "media_folder", "sheet")) | {"header": True}
        return self.model_copy(update=usual)

    def locations(self) -> list[tuple[str, str]]:
        """Return the key and location of each file or folder that is named, the source first."""
        named: list[tuple[str, Any]] = [("source", self.source)]
        named += [("unlabeled", place) for place in self.unlabeled]
        named += [("validation", self.validation), ("test", self.test)]
        named += [("more_labels", place) for place in self.more_labels]
        return [(key, place) for key, place in named if isinstance(place, str)]
