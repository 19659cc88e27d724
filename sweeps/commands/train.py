"""``semisweep train`` trains one config and exports it, in this process and without Ray."""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from dashboards.live import View
from dashboards.text import score_text
from dashboards.views import open_view
from sweeps.exports.config import fixed_config
from sweeps.exports.files import FILES
from sweeps.exports.training import train_config
from sweeps.exports.writer import write_export
from sweeps.spec.encoders import encoder_use
from sweeps.spec.loading import SpecSource, load_spec
from sweeps.spec.preparing import Prepared, open_cache, pinned
from sweeps.spec.schema import Spec
from sweeps.spec.space import Space
from sweeps.store.folder import Folder, is_occupied, write_text
from trainables.data.load import load_dataset
from trainables.errors import InputError
from trainables.methods import get_method
from trainables.plugins import extend_import_path
from trainables.scoring.blend import Blend
from trainables.simple import SIMPLE_MODELS

_UNFINISHED = ".training"
_NO_SEARCH = {"search.baselines": (), "search.sampler": "tpe", "search.warm_start": None}


class Trained(BaseModel):
    """Holds the contents of ``scores.json``. Rows that it learned from give no score."""

    metric: str
    validation: float | None
    test: float | None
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
    if given.data.refit is None:
        given = given.model_copy(update={"data": given.data.model_copy(update={"refit": False})})
    if given.blend:
        _check_blend(given, given.blend, overrides, view)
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


def _check_blend(spec: Spec, blend: Blend, overrides: Mapping[str, Any], view: View) -> None:
    for name, member in blend.members.items():
        settings = SIMPLE_MODELS.get(name) or get_method(name).params
        settings.parse(member.params or {}, f"blend.members.{name}.params")
    changed = [key for key in overrides if key.partition(".")[0] in ("params", "model")]
    others = [name for name in blend.members if name != spec.method]
    if changed and others:
        view.warn(
            f"{changed[0]} is a setting of {spec.method}, and doesn't reach this export's "
            f"{', '.join(others)}. `semisweep export --method {spec.method}` gives that alone."
        )


def _train(prepared: Prepared, out: str | os.PathLike[str], view: View) -> Trained:
    spec, folder = prepared.spec, Folder(Path(out).expanduser().absolute())
    values = prepared.spaces[spec.method].nearest({})
    fixed = fixed_config(prepared, spec.method, values, spec.seed, spec.blend)
    scratch = folder.path / _UNFINISHED
    _claim(folder.path, fixed)
    with Folder(scratch).locked():
        for line in prepared.describe_data():
            view.say(line)
        for warning in prepared.dataset.warnings:
            view.warn(warning)
        training = train_config(prepared, fixed, scratch, view, scored=True)
        trained = Trained(
            metric=spec.search.metric,
            validation=training.scores.get("validation"),
            test=training.scores.get("test"),
            seconds=round(training.seconds, 2),
            folder=folder.path,
        )
        write_export(folder.path, prepared, fixed, training.weights)
        write_text(folder.path / "scores.json", trained.model_dump_json(indent=2) + "\n")
    shutil.rmtree(scratch)
    scores = [f"{n} {score_text(v, trained.metric)}" for n, v in training.scores.items()]
    view.say(f"Trained: {', '.join(scores) or 'on every label'}\nExport:  {folder.path}")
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
        use, expected = encoder_use(exported), spec.data_fingerprint
        dataset = load_dataset(exported.data, cache, encoder=use, expected=expected)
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
