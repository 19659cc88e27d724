"""``semisweep train`` trains one config and exports it, in this process and without Ray."""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from dashboards.live import View, open_view
from sweeps.exports.training import train_config
from sweeps.exports.writer import FILES, fixed_config, write_export
from sweeps.spec.encoders import encoder_use
from sweeps.spec.loading import SpecSource, load_spec
from sweeps.spec.preparing import Prepared, open_cache, pinned
from sweeps.spec.schema import Spec
from sweeps.spec.space import Space
from sweeps.store.folder import Folder, is_occupied, write_text
from trainables.data.load import load_dataset
from trainables.errors import InputError
from trainables.plugins import extend_import_path

_UNFINISHED = ".training"
_NO_SEARCH = {"search.baselines": (), "search.sampler": "tpe", "search.warm_start": None}


class Trained(BaseModel):
    """Holds the contents of ``scores.json``. After a refit there is no validation score."""

    metric: str
    validation: float | None
    test: float
    seconds: float
    folder: Path


def train(
    config: SpecSource,
    *,
    out: str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    refit: bool = False,
    quiet: bool = False,
) -> Trained:
    """Train an export's config, or any spec without ranges. Repeat the call to resume it.

    Raises `InputError`, `TrainingFailed`, or KeyboardInterrupt with the training resumable.
    """
    overrides = {**(overrides or {}), **({"data.refit": True} if refit else {})}
    view = open_view(quiet)
    given = _load(config, overrides, view)
    with pinned(given, quiet) as prepared:
        if ranges := Space(given.method, prepared.spec.model, given.params).searched:
            raise InputError(
                f"params: train needs one value of each; found several for {', '.join(ranges)}. "
                "`semisweep run` searches them."
            )
        if given.code_fingerprint not in (None, prepared.spec.code_fingerprint):
            view.warn(
                "The model's or the method's code has changed since this config was exported."
            )
        return _train(prepared, out, view)


def _train(prepared: Prepared, out: str | os.PathLike[str], view: View) -> Trained:
    spec, folder = prepared.spec, Folder(Path(out).expanduser().absolute())
    values = prepared.spaces[spec.method].nearest({})
    fixed = fixed_config(prepared, spec.method, values, spec.seed)
    scratch = folder.path / _UNFINISHED
    _claim(folder.path, fixed)
    with Folder(scratch).locked():
        for line in prepared.describe_data():
            view.say(line)
        for warning in prepared.dataset.warnings:
            view.warn(warning)
        last, weights = train_config(prepared, fixed, scratch, view, test=True)
        assert last.test is not None
        trained = Trained(
            metric=spec.search.metric,
            validation=None if spec.data.refit else last.curve[max(last.curve)]["validation"],
            test=last.test.value,
            seconds=round(last.seconds, 2),
            folder=folder.path,
        )
        write_export(folder.path, prepared, fixed, weights)
        write_text(folder.path / "scores.json", trained.model_dump_json(indent=2) + "\n")
    shutil.rmtree(scratch)
    scores = [f"validation {trained.validation:.1%}"] if trained.validation is not None else []
    view.say(f"Trained: {', '.join([*scores, f'test {trained.test:.1%}'])}\nExport:  {folder.path}")
    return trained


def _load(config: SpecSource, overrides: dict[str, Any], view: View) -> Spec:
    if not isinstance(config, Mapping):
        found = (Path(config).expanduser() / name for name in ("config.yaml", "best/config.yaml"))
        config = next((path for path in found if path.is_file()), config)
    spec = load_spec(config, overrides | _NO_SEARCH, resuming=True)
    if (
        not isinstance(config, Mapping)
        and (code := Path(config).parent / "model/data/code").is_dir()
    ):
        # On another machine, the export's copy of the factory is the only one.
        spec = spec.model_copy(update={"python_path": (*spec.python_path, str(code.absolute()))})
        extend_import_path(spec.python_path)
    if not spec.data_fingerprint:
        return spec
    if not any(key.partition(".")[0] == "data" and key != "data.refit" for key in overrides):
        exported, cache = load_spec(config, _NO_SEARCH, resuming=True), open_cache(view.is_quiet)
        dataset = load_dataset(exported.data, cache, encoder=encoder_use(exported))
        if dataset.fingerprint == spec.data_fingerprint:
            return spec
        view.warn(
            f"{spec.data.source} has changed since this config was exported. The splits differ, so "
            "scores can't be compared, and rows that chose the config may now be test rows."
        )
    return spec.model_copy(update={"data": spec.data.model_copy(update={"format_1": False})})


def _claim(folder: Path, config: dict[str, Any]) -> None:
    """Claim a folder, which must be empty or hold an unfinished training of the same config."""
    marker = folder / _UNFINISHED / "config.json"
    if marker.exists():
        before = json.loads(marker.read_text())
        if changed := [key for key in config if before.get(key) != config[key]]:
            raise InputError(
                f"{folder}: holds an unfinished training with another {', '.join(changed)}. "
                "Repeat that command to resume it, or choose another --out."
            )
        return
    if is_occupied(folder, but_for=_UNFINISHED):
        what = "an export" if (folder / FILES[-1]).exists() else "something else"
        raise InputError(f"{folder}: already holds {what}. --out takes a new or empty folder.")
    marker.parent.mkdir(parents=True, exist_ok=True)
    write_text(marker, json.dumps(config))
