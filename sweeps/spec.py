"""A spec: everything that a user says about a sweep. docs/spec.md explains each key."""

import unicodedata
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from trainables.data.settings import DataSettings
from trainables.errors import choices, shown
from trainables.methods import get_method
from trainables.settings import PositiveCount, Seed, Settings

FORMAT_VERSION = 1
MAX_TRIALS = 100_000
CLASS_METRICS, TEXT_METRICS = ("error", "balanced_error"), ("wer", "cer")


def one_of(*names: str) -> PlainValidator:
    """Accepts a name in any letter case, and suggests the nearest for anything else."""

    def validate(value: Any) -> str:
        name = "none" if value is False and "none" in names else str(value).strip().lower()
        if name not in names:
            raise ValueError(f"unknown value {shown(value)}. {choices(value, names)}")
        return name

    return PlainValidator(validate)


def _method(name: str) -> str:
    if ":" in name:  # a user's own, imported once its folder is known
        return name.strip()
    name = name.strip().lower().replace("_", "-")
    get_method(name)
    return name


def _printable(name: str) -> str:
    if any(unicodedata.category(character) == "Cc" for character in name):
        raise ValueError("should be one line of printable text")
    return name


def _auto_or_count(value: Any) -> Any:
    if value != "auto" and not (type(value) is int and 1 <= value <= 4096):
        raise ValueError("should be auto or a whole number from 1 to 4096")
    return value


def _auto_or_share(value: Any) -> Any:
    if value != "auto" and not (type(value) in (int, float) and 0 <= value <= 1):
        raise ValueError("should be auto or from 0 to 1, for a trial uses at most one GPU")
    return value


def _model(value: Any) -> Any:
    return {"name": value} if isinstance(value, str) else value or {}


def _flat(params: Any) -> Any:
    """``--set params.model.dropout=...`` arrives nested, and means the key ``model.dropout``."""
    if isinstance(params, Mapping) and isinstance(params.get("model"), Mapping):
        nested = {f"model.{key}": value for key, value in params["model"].items()}
        return {key: value for key, value in params.items() if key != "model"} | nested
    return params or {}


MethodName = Annotated[str, AfterValidator(_method)]
_BLANK_IS_DEFAULT = BeforeValidator(lambda section: {} if section is None else section)


class Search(Settings):
    trials: Annotated[PositiveCount, Field(le=MAX_TRIALS)] = 64
    metric: Annotated[str, one_of("auto", *CLASS_METRICS, *TEXT_METRICS)] = "auto"
    seed: Seed = 0
    sampler: Annotated[str, one_of("tpe", "random")] = "tpe"
    early_stopping: Annotated[str, one_of("none")] = "none"
    confirm: Literal[False] = False
    baselines: tuple[()] = ()


class Resources(Settings):
    workers: Annotated[Any, PlainValidator(_auto_or_count)] = "auto"
    gpus_per_worker: Annotated[Any, PlainValidator(_auto_or_share)] = "auto"
    pack: Annotated[Any, PlainValidator(_auto_or_count)] = "auto"


class Spec(Settings):
    name: Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_printable)] = "sweep"
    method: MethodName
    seed: Seed = 0
    data: DataSettings
    model: Annotated[dict[str, Any], BeforeValidator(_model)] = Field(default_factory=dict)
    params: Annotated[dict[str, Any], BeforeValidator(_flat)] = Field(default_factory=dict)
    search: Annotated[Search, _BLANK_IS_DEFAULT] = Field(default_factory=Search)
    resources: Annotated[Resources, _BLANK_IS_DEFAULT] = Field(default_factory=Resources)
    python_path: tuple[str, ...] = ()

    # Written into a sweep's own copy.
    id: Annotated[str, Field(pattern=r"^[\w-]+$")] | None = None
    format_version: PositiveCount = FORMAT_VERSION
    data_fingerprint: str | None = None

    def plain(self) -> dict[str, Any]:
        """As plain YAML values."""
        return self.model_dump(mode="json")
