"""Starts, resumes and extends sweeps."""

import os
import shlex
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sweeps import folder as folders
from sweeps.driver import Driver
from sweeps.folder import Folder, write_text
from sweeps.prepared import Prepared, open_cache, prepare
from sweeps.record import Record
from sweeps.spec_files import SpecSource, load_spec, to_yaml
from sweeps.summary import Summary
from sweeps.warm_start import earlier_winners
from trainables.data.sources import find
from trainables.errors import InputError, shown


def run(
    spec: SpecSource,
    *,
    out: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Summary:
    """Run a sweep to its end.

    ``spec`` is a YAML file, a preset's name or a mapping; ``overrides`` maps dotted keys to
    values. Raises `InputError` for a bad spec or data, `SweepFailed` if no trial is usable, and
    KeyboardInterrupt, with the sweep resumable, if it is interrupted.
    """
    given = load_spec(spec, overrides)
    sweep_id = folders.new_id(given.name)
    folder = Folder(Path(out).expanduser().absolute() if out else folders.index() / sweep_id)
    folder.require_vacant()
    prepared = prepare(given.model_copy(update={"id": sweep_id}), quiet)
    starts = earlier_winners(prepared.spec)
    folders.create(sweep_id, folder)
    with folder.locked():
        folder.require_vacant()
        write_text(folder.spec, to_yaml(prepared.spec.plain()))
        folder.journal.touch()
        record = Record(folder.journal)
        record.put("warm_start", starts)
        return _drive(prepared, record, folder, quiet)


def resume(
    sweep: str | os.PathLike[str],
    *,
    trials: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Summary:
    """Continue a sweep, given by id, name or folder, or extend it to ``trials`` in all.

    ``overrides`` may change what leaves its trials comparable: resources, or where the data lies.
    """
    folder = folders.find(sweep)
    with folder.locked():
        changes = {**(overrides or {}), **({} if trials is None else {"search.trials": trials})}
        prepared = prepare(load_spec(folder.spec, changes, resuming=True), quiet)
        record = Record(folder.journal)
        _require_same(record.get("identity"), _identity(prepared), folder)
        asked = Counter(trial.method for trial in record.trials.values() if trial.role == "search")
        if prepared.spec.search.trials < (most := max(asked.values(), default=0)):
            raise InputError(
                f"--trials: counts all of a sweep's trials, and this one already has "
                f"{most}; found {prepared.spec.search.trials}"
            )
        write_text(folder.spec, to_yaml(prepared.spec.plain()))
        return _drive(prepared, record, folder, quiet)


def _drive(prepared: Prepared, record: Record, folder: Folder, quiet: bool) -> Summary:
    if record.get("identity") is None:
        record.put("created", time.time())
        record.put("identity", _identity(prepared))
    return Driver(prepared, record, folder, quiet).run()


def _identity(prepared: Prepared) -> dict[str, Any]:
    """All that must stay the same for old and new trials to be compared."""
    spec = prepared.spec.plain()
    identity = {key: spec[key] for key in ("id", "name", "method", "seed", "data_fingerprint")}
    if init := spec["model"]["init"]:
        identity["model.init's content"] = open_cache().content_key([find(init)])[:16]
    identity |= {
        f"search.{key}": spec["search"][key] for key in ("metric", "early_stopping", "confirm")
    }
    for name, params in spec["baseline_spaces"].items():
        identity |= {f"search.baselines.{name}.{key}": entry for key, entry in params.items()}
    identity |= {f"{name} rows": size for name, size in prepared.dataset.sizes().items()}
    return identity | {
        f"{part}.{k}": v for part in ("model", "params") for k, v in spec[part].items()
    }


def _require_same(before: Mapping[str, Any] | None, now: Mapping[str, Any], folder: Folder) -> None:
    differences = (
        [
            f"  {key}: was {shown(before.get(key))}, is now {shown(now.get(key))}"
            for key in {**before, **now}
            if before.get(key) != now.get(key)
        ]
        if before
        else []
    )
    if differences:
        raise InputError(
            "\n".join(
                [
                    f"{folder.path}: can't be resumed, for its data or space has changed:",
                    *differences,
                    "Undo the change, or run a new sweep that starts from this one's winners with",
                    f"  --set search.warm_start={shlex.quote(str(folder.path))}",
                ]
            )
        )
