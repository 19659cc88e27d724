"""``semisweep train``: one config to a new export, in this process and without Ray."""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from dashboards.live import open_view
from dashboards.text import describe_data
from sweeps.exports.training import train_config
from sweeps.exports.writer import FILES, fixed_config, write_export
from sweeps.spec.loading import SpecSource, load_spec
from sweeps.spec.preparing import Prepared, prepare
from sweeps.spec.space import Space
from sweeps.store.folder import Folder, is_occupied, write_text
from trainables.errors import InputError
from trainables.plugins import extend_import_path

_UNFINISHED = ".training"
_ALONE: dict[str, Any] = {
    "search.baselines": [],
    "search.sampler": "tpe",
    "search.warm_start": None,
}


class Trained(BaseModel):
    """As ``scores.json`` holds it. After a refit, no rows are left to validate on."""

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
    """Train an export's config, or any spec without ranges. The same call resumes it.

    Raises `InputError`, `TrainingFailed`, or KeyboardInterrupt with the training resumable.
    """
    prepared = _prepare(
        config, {**(overrides or {}), **({"data.refit": True} if refit else {})}, quiet
    )
    spec, folder = prepared.spec, Folder(Path(out).expanduser().absolute())
    space = prepared.spaces[spec.method]
    values = space.nearest({})
    plain, scratch = (
        fixed_config(prepared, spec.method, values, spec.seed),
        folder.path / _UNFINISHED,
    )
    _claim(folder.path, plain)
    view = open_view(quiet)
    with Folder(scratch).locked():
        view.say(describe_data(prepared.dataset.sizes(), prepared.dataset.describe()))
        last, weights = train_config(prepared, plain, scratch, view, test=True)
        assert last.test is not None
        trained = Trained(
            metric=spec.search.metric,
            validation=None if spec.data.refit else last.curve[max(last.curve)]["validation"],
            test=last.test.value,
            seconds=round(last.seconds, 2),
            folder=folder.path,
        )
        write_export(folder.path, prepared, plain, weights)
        write_text(folder.path / "scores.json", trained.model_dump_json(indent=2) + "\n")
    shutil.rmtree(scratch)
    scores = [f"validation {trained.validation:.1%}"] if trained.validation is not None else []
    view.say(f"Trained: {', '.join([*scores, f'test {trained.test:.1%}'])}\nExport:  {folder.path}")
    return trained


def _prepare(config: SpecSource, overrides: dict[str, Any], quiet: bool) -> Prepared:
    if not isinstance(config, Mapping):
        found = (Path(config).expanduser() / name for name in ("config.yaml", "best/config.yaml"))
        config = next((path for path in found if path.is_file()), config)
    spec = load_spec(config, overrides | _ALONE)
    if (
        not isinstance(config, Mapping)
        and (code := Path(config).parent / "model/data/code").is_dir()
    ):
        # On another machine, the export's copy of the factory is the only one.
        spec = spec.model_copy(update={"python_path": (*spec.python_path, str(code.absolute()))})
        extend_import_path(spec.python_path)
    prepared = prepare(spec, quiet)
    if ranges := Space(spec.method, prepared.spec.model, spec.params).searched:
        raise InputError(
            f"params: train needs one value of each; found several for {', '.join(ranges)}. "
            "`semisweep run` searches them."
        )
    return prepared


def _claim(folder: Path, config: dict[str, Any]) -> None:
    """The folder must be empty, or hold an unfinished training of this same config."""
    note = folder / _UNFINISHED / "config.json"
    if note.exists():
        before = json.loads(note.read_text())
        if changed := [key for key in config if before.get(key) != config[key]]:
            raise InputError(
                f"{folder}: holds an unfinished training with another {', '.join(changed)}. "
                "Repeat that command to resume it, or choose another --out."
            )
        return
    if is_occupied(folder, but_for=_UNFINISHED):
        what = "an export" if (folder / FILES[-1]).exists() else "something else"
        raise InputError(f"{folder}: already holds {what}. --out takes a new or empty folder.")
    note.parent.mkdir(parents=True, exist_ok=True)
    write_text(note, json.dumps(config))
