"""This module defines the base class of all validated settings, and words its errors."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from trainables.errors import InputError, choices, shown


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


_NUMBER = BeforeValidator(_no_boolean)
Count = Annotated[int, Field(ge=0, le=10**9), _NUMBER]
PositiveCount = Annotated[int, Field(ge=1, le=10**9), _NUMBER]
Seed = Annotated[int, Field(ge=0, lt=2**32), _NUMBER]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), _NUMBER]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False), _NUMBER]
Fraction = Annotated[float, Field(ge=0, lt=1), _NUMBER]


class Settings(BaseModel):
    """Settings are frozen, and reject an unknown key with a suggestion of the nearest one."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and cls.model_config["extra"] == "forbid":
            for key in given:
                if key not in cls.model_fields:
                    raise ValueError(f"unknown key {shown(key)}. {choices(key, cls.model_fields)}")
        return given

    @classmethod
    def parse(cls, given: Any, where: str = "") -> Self:
        """Validate ``given``, the value of the spec's key ``where``."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            # A default that depends on a bad key adds an error that says nothing.
            errors = [e for e in error.errors() if e["type"] != "default_factory_not_called"]
            raise InputError("\n".join(_explain(e, where) for e in errors)) from None


def _explain(error: Mapping[str, Any], where: str) -> str:
    key = ".".join(str(part) for part in (where, *error["loc"]) if part not in ("", "[key]"))
    message = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if error["type"] == "missing":
        message = "is required"
    elif error["type"] == "model_type":
        message = f"should hold keys and values; found {shown(error['input'])}"
    elif not message.endswith("."):  # A full sentence has already named what it found.
        message += f"; found {shown(error['input'])}"
    return f"{key}: {message}" if key else message


_ADDED = {"forest_weight": 0, "teacher_decay": 0, "acoustic_weight": 0.1, "subsampling": "stacking"}
"""Older formats lack these settings, and trained as these values do."""


def as_first_stored(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out what an older sweep would lack, so that its stored settings compare equal."""
    return {
        key: value
        for key, value in settings.items()
        if (key.rpartition(".")[2], value) not in _ADDED.items()
    }
