"""Defines the spec, which is a user's description of a sweep. docs/spec.md explains each key."""

import math
import re
import unicodedata
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from trainables.data.settings import DataSettings, Location, Names
from trainables.errors import choices, shown
from trainables.methods import get_method
from trainables.scoring.blend import Blend
from trainables.serving.card import FORMAT_VERSION
from trainables.settings import Count, PositiveCount, Seed, Settings
from trainables.simple import SIMPLE_MODELS

MAX_TRIALS = 100_000
_UNITS = {
    1: ("s", "sec", "second", "seconds"),
    60: ("m", "min", "mins", "minute", "minutes"),
    3600: ("h", "hr", "hour", "hours"),
    86_400: ("d", "day", "days"),
}
CLASS_METRICS, TEXT_METRICS = ("error", "balanced_error", "f1", "auc", "log_loss"), ("wer", "cer")


def one_of(*names: str) -> PlainValidator:
    """Return a validator that accepts ``names`` in any case, and suggests the nearest to a typo."""

    def validate(value: Any) -> str:
        name = "none" if value is False and "none" in names else str(value).strip().lower()
        if name not in names:
            raise ValueError(f"unknown value {shown(value)}. {choices(value, names)}")
        return name

    return PlainValidator(validate)


def _method(name: str) -> str:
    if ":" in name:  # a user's own method is imported later, once its folder is known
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


def _auto_or_fraction(value: Any) -> Any:
    if value != "auto" and not (type(value) in (int, float) and 0 <= value <= 1):
        raise ValueError("should be auto or from 0 to 1, because a trial uses at most one GPU")
    return value


def _relative(paths: tuple[str, ...]) -> tuple[str, ...]:
    parsed = [PurePosixPath(path) for path in paths]
    if any(path.is_absolute() or ".." in path.parts or not path.parts for path in parsed):
        raise ValueError("should name files or folders within a folder of python_path")
    return tuple(map(str, parsed))


def _model(value: Any) -> Any:
    return {"name": value} if isinstance(value, str) else value or {}


def _flatten_params(params: Any) -> Any:
    """Flatten ``{"model": {"dropout": x}}``, as ``--set`` may give it, to ``model.dropout``."""
    if isinstance(params, Mapping) and isinstance(params.get("model"), Mapping):
        nested = {f"model.{key}": value for key, value in params["model"].items()}
        return {key: value for key, value in params.items() if key != "model"} | nested
    return params or {}


def _parse_duration(value: Any) -> float | None:
    if value is None:
        return None
    text = str(value).lower().replace(" ", "")
    parts = re.findall(r"(\d+\.?\d*)([a-z]+)", text)
    units = {unit: seconds for seconds, names in _UNITS.items() for unit in names}
    total = sum(float(count) * units.get(unit, math.nan) for count, unit in parts)
    # A bare number is refused: 30 could be seconds or minutes.
    if "".join(map("".join, parts)) != text or not 0 < total < math.inf:
        raise ValueError("should be a time with its unit, such as 90s, 30m or 1h30m")
    return total


def _on_or_off(value: Any) -> Any:
    word = str(value).lower()
    if word in ("true", "yes", "on"):
        return {}
    return None if word in ("false", "no", "off", "none") else value


def _by_name(baselines: Any) -> Any:
    if isinstance(baselines, Mapping):
        return baselines
    if baselines in (None, False, "none"):
        return {}
    names = baselines if isinstance(baselines, list | tuple) else [baselines]
    return {str(name): {} for name in names}


def _simple_models(value: Any) -> Any:
    switch = _on_or_off(value)
    if value is None or switch not in ({}, None):
        return [value] if isinstance(value, str) else value
    return () if switch is None else tuple(SIMPLE_MODELS)


Params = Annotated[dict[str, Any], BeforeValidator(_flatten_params)]
MethodName = Annotated[str, AfterValidator(_method)]
_BLANK_IS_DEFAULT = BeforeValidator(lambda section: {} if section is None else section)


def default_siblings(search: dict[str, Any]) -> int:
    """Give a small sweep fewer siblings, because its trials are better spent on new trunks."""
    if search.get("early_stopping") != "asha":
        return 0
    return min(max((search.get("min_trials") or search.get("trials", 0)) // 16, 1), 4)


class Confirm(Settings):
    top: Annotated[PositiveCount, Field(le=100)] = 3
    seeds: Annotated[PositiveCount, Field(le=100)] = 3
    folds: Annotated[PositiveCount, Field(ge=2, le=100)] | None = None


class Search(Settings):
    trials: Annotated[PositiveCount, Field(le=MAX_TRIALS)] = 64
    min_trials: Annotated[PositiveCount, Field(le=MAX_TRIALS)] | None = None
    """The search may stop here, or at any doubling of this, once more trials gain nothing."""
    time_limit: Annotated[Any, PlainValidator(_parse_duration)] = None
    metric: Annotated[str, one_of("auto", *CLASS_METRICS, *TEXT_METRICS)] = "auto"
    seed: Seed = 0
    sampler: Annotated[str, one_of("tpe", "gp", "random", "grid")] = "tpe"
    early_stopping: Annotated[str, one_of("asha", "none")] = "asha"
    siblings: Annotated[Count, Field(le=100)] = Field(default_factory=default_siblings)
    confirm: Annotated[Confirm | None, BeforeValidator(_on_or_off)] = Field(default_factory=Confirm)
    baselines: Annotated[dict[MethodName, Params], BeforeValidator(_by_name)] = Field(
        default_factory=lambda: {"supervised": dict[str, Any]()}
    )
    simple_models: Annotated[
        tuple[Annotated[str, one_of(*SIMPLE_MODELS)], ...] | None, BeforeValidator(_simple_models)
    ] = None
    """If this is None, it is decided by the data, and by whether there are baselines."""
    warm_start: str | None = None


class Resources(Settings):
    workers: Annotated[Any, PlainValidator(_auto_or_count)] = "auto"
    gpus_per_worker: Annotated[Any, PlainValidator(_auto_or_fraction)] = "auto"
    pack: Annotated[Any, PlainValidator(_auto_or_count)] = "auto"


class Spec(Settings):
    name: Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_printable)] = "sweep"
    method: MethodName
    seed: Seed = 0
    data: DataSettings
    model: Annotated[dict[str, Any], BeforeValidator(_model)] = Field(default_factory=dict)
    params: Params = Field(default_factory=dict)
    search: Annotated[Search, _BLANK_IS_DEFAULT] = Field(default_factory=Search)
    resources: Annotated[Resources, _BLANK_IS_DEFAULT] = Field(default_factory=Resources)
    storage: Location | None = None
    python_path: tuple[str, ...] = ()
    include: Annotated[Names, AfterValidator(_relative)] = ()
    revisions: dict[str, str] = Field(default_factory=dict)
    """This pins each encoder, by its name. A sweep fills in those that it lacks."""

    # The fields below are filled in for the copy of the spec that a sweep stores.
    id: Annotated[str, Field(pattern=r"^[\w-]+$")] | None = None
    format_version: PositiveCount = FORMAT_VERSION
    data_fingerprint: str | None = None
    code_fingerprint: str | None = None
    baseline_spaces: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """These spaces were derived from ``params``. Only a resumed sweep reuses them."""

    blend: Blend | None = None
    """An export's config has this. Only the ``train`` command uses it."""

    def as_given(self) -> dict[str, Any]:
        """Return the keys that the user set, as plain YAML values."""
        plain, given = self.plain(), self.model_dump(mode="json", exclude_unset=True)
        return given | {"search": {key: plain["search"][key] for key in given.get("search", {})}}

    def plain(self) -> dict[str, Any]:
        """Return every key, including the defaults, as plain YAML values."""
        plain = self.model_dump(mode="json")
        search = plain["search"]
        search["time_limit"] = (
            self.search.time_limit and f"{self.search.time_limit:f}".rstrip("0").rstrip(".") + "s"
        )
        search["confirm"] = search["confirm"] or False
        search["baselines"] = search["baselines"] or []
        return plain
