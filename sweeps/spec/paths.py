"""Makes the paths in a spec absolute, before it is validated."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sweeps.spec.frames import is_saved_frame
from trainables.data.settings import DIGITS
from trainables.errors import InputError

PRESETS = Path(__file__).parents[1] / "presets"
_PATHS = {
    "data": ("source", "unlabeled", "more_labels", "validation", "test", "lm_text"),
    "model": ("init",),
}
_SOURCE = "{source_folder}"


def _change_paths(given: dict[str, Any], change: Callable[[str], str]) -> None:
    def changed(value: Any) -> Any:
        if isinstance(value, list):
            return [changed(item) for item in value]
        is_path = isinstance(value, str) and value != DIGITS and value.strip("0123456789.% ")
        return change(value) if is_path or value in (".", "..") else value

    for section, keys in _PATHS.items():
        if isinstance(values := given.get(section), dict):
            values |= {key: changed(values[key]) for key in keys if key in values}
    for key in given.keys() & {"python_path", "storage"}:
        given[key] = changed(given[key])


def anchor(given: dict[str, Any], base: Path) -> None:
    def absolute(path: str) -> str:
        if "://" in path or path.startswith(_SOURCE):
            return path
        return os.path.normpath(base / Path(path).expanduser())

    _change_paths(given, absolute)
    _anchor_encoders(given, absolute)
    search = given.get("search")
    earlier = search.get("warm_start") if isinstance(search, dict) else None
    # If there is no such path, it is a sweep's name.
    if search and isinstance(earlier, str) and Path(absolute(earlier)).exists():
        search["warm_start"] = absolute(earlier)


def _anchor_encoders(given: dict[str, Any], absolute: Callable[[str], str]) -> None:
    """An encoder's name is a path if it starts like one or the folder exists."""

    def anchored(value: Any) -> Any:
        if isinstance(value, list):
            return [anchored(item) for item in value]
        if isinstance(value, dict):
            return {key: anchored(item) for key, item in value.items()}
        is_text = isinstance(value, str) and value
        is_path = is_text and (value[0] in "./~" or os.path.isdir(absolute(value)))  # noqa: PTH112
        return absolute(value) if is_path else value

    def visit(section: dict[str, Any]) -> None:
        for key, value in section.items():
            if key in ("encoder", "model.encoder"):
                section[key] = anchored(value)
            elif isinstance(value, dict) and "factory" not in value:
                visit(value)

    visit(given)


def complete(given: dict[str, Any], base: Path) -> None:
    """Fill in the values that depend on other keys. Call this after applying the overrides."""
    data, model = given.get("data"), given.get("model")
    if isinstance(data, dict) and not data.get("source") and base == PRESETS:
        raise InputError(
            "needs its data: add --set data.source=PATH. docs/data.md says where to get it."
        )
    if isinstance(data, dict) and isinstance(source := data.get("source"), str):
        if is_saved_frame(source) and isinstance(media := data.get("media_folder"), str):
            data["media_folder"] = media if "://" in media else str(Path(media).absolute())
        folder = source.rstrip("/").rpartition("/")[0]
        _change_paths(given, lambda path: path.replace(_SOURCE, folder))
    if isinstance(model, dict) and "factory" not in model:
        params, encoders = given.get("params") or {}, model.get("encoder")
        if isinstance(encoders, list) and encoders and isinstance(params, dict):
            given["params"], model["encoder"] = {**params, "model.encoder": encoders}, encoders[0]
    search = given.get("search")
    baselines = search.get("baselines") if isinstance(search, dict) else None
    baselines = baselines if isinstance(baselines, list | dict) else [baselines]
    has_own_method = any(":" in str(method) for method in (given.get("method"), *baselines))
    if has_own_method or (isinstance(model, dict) and "factory" in model):
        folders = dict.fromkeys(str(path) for path in (base, Path.cwd()) if path != PRESETS)
        given["python_path"] = given.get("python_path") or list(folders)
