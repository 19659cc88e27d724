"""Reads a spec from a file, a preset or a mapping, and writes YAML."""

import io
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from sweeps.spec.frames import frame_path
from sweeps.spec.paths import PRESETS, anchor, complete
from sweeps.spec.schema import Spec
from sweeps.spec.space import check_space
from sweeps.spec.user_code import Snapshot
from trainables.data.settings import is_frame
from trainables.errors import InputError, choices, shown
from trainables.plugins import extend_import_path
from trainables.serving.card import FORMAT_VERSION

SpecSource = str | os.PathLike[str] | Mapping[str, Any]
MAX_BYTES = 1_000_000
MAX_VALUES = 50_000
MAX_DEPTH = 16


def presets() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def load_spec(
    source: SpecSource, overrides: Mapping[str, Any] | None = None, resuming: bool = False
) -> Spec:
    """Read and validate a spec. ``overrides`` maps dotted keys to values.

    Paths in a file are relative to that file. Other paths are relative to the working folder.
    """
    where = "spec" if isinstance(source, Mapping) else os.fspath(source)
    try:
        if isinstance(source, Mapping):
            given, base = plain_values(source), Path.cwd()
        else:
            path = _find(where)
            given, base = _read(path), path.parent
            given.setdefault("name", path.stem)
        anchor(given, base)
        changes = plain_values(overrides or {})
        if given.get("data_fingerprint"):
            _forget_refit(given, changes)
            _forget_test_rows(given, changes)
            if "search.trials" in changes:  # A count that is asked for is honoured.
                changes.setdefault("search.min_trials", None)
        for key, value in changes.items():
            _assign(given, key, value)
        anchor(given, Path.cwd())
        complete(given, base)
        spec = _validated(given, resuming)
        if not resuming:  # a stored spec that is run anew derives all of this again
            data = spec.data.model_copy(update={"format_1": False})
            spec = spec.model_copy(update={"baseline_spaces": {}, "data": data})
        if not resuming or "method" in (overrides or {}):
            spec = spec.model_copy(update={"blend": None, "data_fingerprint": None})
        extend_import_path(spec.python_path)
        with (Snapshot() if resuming else Snapshot.take(spec)).imported():
            check_space(spec)
    except InputError as error:
        lines = (f"{where}: {line}" for line in str(error).splitlines())
        raise InputError("\n".join(lines)) from None
    return spec


def _forget_refit(stored: dict[str, Any], overrides: Mapping[str, Any]) -> None:
    """Take out what a sweep filled in for its labels, if the overrides ask for other labels."""
    names_source = isinstance(overrides.get("data.validation"), str)
    if names_source or overrides.get("data.labeled") or overrides.get("data.refit") is False:
        with suppress(AttributeError, KeyError, TypeError):
            del stored["data"]["refit"], stored["search"]["confirm"]["folds"]


def _forget_test_rows(stored: dict[str, Any], overrides: Mapping[str, Any]) -> None:
    """Take out the test rows that a warm start kept, if the overrides ask for others."""
    if overrides.keys() & {"data.test", "data.seed", "data.group"}:
        with suppress(KeyError, TypeError):
            del stored["data"]["test_rows"]


def read_stored(path: Path) -> Spec:
    """Read the spec that a sweep has stored, without importing any code that it names."""
    try:
        return _validated(_read(path), migrate=True)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _validated(given: dict[str, Any], migrate: bool) -> Spec:
    version = given.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"has format {version}, from a newer release. Upgrade semisweep.")
    data, search = given.get("data"), given.get("search", {})
    is_older = version in range(1, FORMAT_VERSION)
    if migrate and is_older and isinstance(data, dict) and isinstance(search, dict):
        data = {"decoder": "greedy"} | data | ({"format_1": True} if version == 1 else {})
        if version in (1, 2):
            data = {"reshape": False, "refit": False} | data
            search = {"simple_models": False} | search
        given = given | {"data": data, "search": search}
    return Spec.parse(given | ({"format_version": FORMAT_VERSION} if is_older else {}))


def parse_overrides(assignments: list[str]) -> dict[str, Any]:
    """Parse ``key.path=value`` strings, whose values are YAML."""
    overrides: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set: expected key.path=value; found {shown(assignment)}")
        # A path or a column's name may hold # or : and is still one piece of text.
        is_text = (" #" in text or ": " in text) and text.lstrip()[0] not in "[{'\""
        overrides.pop(key.strip(), None)
        try:
            overrides[key.strip()] = text if is_text else _parse(text)
        except InputError as error:
            raise InputError(f"--set {key}: {error}") from None
    return overrides


def to_yaml(values: Mapping[str, Any]) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style, yaml.width = None, 100
    yaml.representer.sort_base_mapping_type_on_output = False
    # The output must suit YAML 1.1 readers too, which take 1e-05 for text and "no" for a boolean.
    representers = {float: _represent_float, str: _represent_str}
    yaml.representer.yaml_representers = yaml.representer.yaml_representers | representers
    text = io.StringIO()
    yaml.dump(plain_values(values), text)
    return text.getvalue()


def _represent_float(representer: Any, value: float) -> Any:
    text = repr(value) if "." in repr(value) else repr(value).replace("e", ".0e")
    return representer.represent_scalar("tag:yaml.org,2002:float", text)


def _represent_str(representer: Any, value: str) -> Any:
    is_boolean_in_yaml_1_1 = value.lower() in ("yes", "no", "on", "off", "y", "n")
    style = "'" if is_boolean_in_yaml_1_1 else None
    return representer.represent_scalar("tag:yaml.org,2002:str", value, style)


def _find(name: str) -> Path:
    path = Path(name).expanduser()
    if path.is_file():
        return path.absolute()
    if name in presets():
        return PRESETS / f"{name}.yaml"
    raise InputError(f"is neither a file nor a preset. {choices(name, presets())}")


def _read(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"is over {MAX_BYTES:,} bytes, too large for a spec.")
    given = plain_values(_parse(path.read_bytes()))
    if not isinstance(given, dict):
        raise InputError(f"should hold keys such as method and data; found {shown(given)}")
    return given


def _parse(text: str | bytes) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        line = error.problem_mark.line + 1
        raise InputError(f"line {line} is not valid YAML: {error.problem}.{hint}") from None
    except (YAMLError, RecursionError, ValueError, TypeError) as error:
        raise InputError(f"is not valid YAML in UTF-8: {str(error).splitlines()[0]}") from None


def plain_values(value: Any) -> Any:
    """Return a deep copy in plain types, with tables saved and named by their paths.

    Refuse a value that is larger than any real spec.
    """
    count = 0

    def copy(item: Any, depth: int) -> Any:
        nonlocal count
        count += 1
        if count > MAX_VALUES or depth > MAX_DEPTH:
            raise InputError(f"has over {MAX_VALUES:,} values or {MAX_DEPTH} levels of nesting.")
        if is_frame(item):
            return frame_path(item)
        if isinstance(item, os.PathLike):
            return os.fspath(item)
        if hasattr(item, "tolist"):  # NumPy's numbers and arrays
            item = item.tolist()
        if isinstance(item, Mapping):
            return {str(key): copy(inner, depth + 1) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return [copy(inner, depth + 1) for inner in item]
        return item if isinstance(item, str | int | float | None) else str(item)

    return copy(value, 0)


def _assign(given: dict[str, Any], key: str, value: Any) -> None:
    path = key.split(".")
    if path[:2] == ["params", "model"] and len(path) > 2:
        path[1:3] = [f"model.{path[2]}"]
    *sections, last = path
    for section in sections:
        if section == "model" and isinstance(given.get(section), str):
            given[section] = {"name": given[section]}
        if not isinstance(given.get(section), dict):
            given[section] = {}
        given = given[section]
    given[last] = value
