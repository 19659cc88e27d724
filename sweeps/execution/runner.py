"""Starts, resumes and extends sweeps."""

import shlex
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from dashboards.live import View
from dashboards.text import listed
from sweeps.environment import default_storage
from sweeps.execution.decoding import decoding_workers
from sweeps.execution.driver import Driver
from sweeps.execution.timed_encoding import with_affordable_pool
from sweeps.results.predictions import Predictions
from sweeps.results.summary import Summary
from sweeps.search.kept_test import earlier_test, keep_test_rows
from sweeps.search.retention import EARLIER_PREDICTIONS
from sweeps.search.warm_start import Starts, earlier_winners
from sweeps.spec.frames import saved_frames
from sweeps.spec.loading import load_spec, read_stored, to_yaml
from sweeps.spec.preparing import Prepared, open_cache, pinned, prepare
from sweeps.spec.schema import Spec
from sweeps.spec.user_code import Snapshot, references
from sweeps.store import folder as folders
from sweeps.store import remote_storage
from sweeps.store.code import save_code, stored_code
from sweeps.store.folder import Folder, write_text
from sweeps.store.record import Record
from sweeps.store.submissions import forget
from trainables.data.bundles import zip_files
from trainables.data.sources import require_file
from trainables.errors import InputError, shown
from trainables.settings import as_first_stored


def start_sweep(
    given: Spec,
    folder: Folder,
    view: View,
    starts: Starts | None = None,
    bundle: bytes | None = None,
    earlier: Predictions | None = None,
) -> Summary:
    """Start a new sweep. A submitted one brings its ``bundle``, and perhaps the ``starts`` and the
    ``earlier`` test predictions of a warm start."""
    started = time.monotonic()
    folder.require_vacant()
    if not given.storage and default_storage():
        given = load_spec(given.as_given(), {"storage": default_storage()})
    if given.storage:
        remote_storage.require_writable(given.storage)
    if not starts:
        starts, earlier = earlier_winners(given), earlier_test(given, view.warn)
    given, earlier = keep_test_rows(given, earlier, view.warn)
    given = with_affordable_pool(given, view, started)
    with (
        decoding_workers(given, view) as workers,
        pinned(given, view.is_quiet, workers=workers) as prepared,
    ):
        if not bundle and (frames := saved_frames(given.data)):
            bundle = zip_files(frames)
        folders.create(str(given.id), folder)
        with folder.locked():
            folder.require_vacant()
            if bundle:
                folder.bundle.write_bytes(bundle)
            save_code(folder, prepared.code)
            write_text(folder.spec, to_yaml(prepared.spec.plain()))
            folder.journal.touch()
            with remote_storage.mirrored(given, folder, view.say, is_new=True) as mirror:
                record = Record(folder.journal, mirror)
                record.put("warm_start", starts)
                if earlier:
                    path = remote_storage.checkpoints_of(given, folder) / EARLIER_PREDICTIONS
                    path.write(earlier.to_bytes(), durably=True)
                return _drive(prepared, record, folder, view, started)


def resume_sweep(folder: Folder, changes: Mapping[str, Any], view: View) -> Summary:
    if "id" in changes:
        raise InputError("id: can't change.")
    if "storage" in changes:
        raise InputError("storage: can't change. If it has moved, resume NEW-STORAGE/ID.")
    started, stored = time.monotonic(), read_stored(folder.spec)
    with (
        folder.locked(),
        folder.with_bundle(),
        remote_storage.mirrored(stored, folder, view.say, is_new=False) as mirror,
        _code_to_resume(folder, stored, changes, view).imported() as code,
        decoding_workers(stored, view) as workers,
    ):
        folder.stop_request.unlink(missing_ok=True)
        changed = load_spec(folder.spec, changes, resuming=True)
        prepared = prepare(changed, view.is_quiet, code, workers=workers)
        record = Record(folder.journal, mirror)
        _require_same(record.get("identity"), _identity(prepared), folder)
        if stored.code_fingerprint not in (None, prepared.spec.code_fingerprint):
            raise InputError(
                f"{folder.path}: can't be resumed, as an installed module that it names has "
                f"changed: {', '.join(references(stored))}. Undo that, or run a new sweep."
            )
        asked = Counter(trial.method for trial in record.trials.values() if trial.role == "search")
        if prepared.spec.search.trials < (most := max(asked.values(), default=0)):
            raise InputError(
                f"--trials: counts all of a sweep's trials, and this one already has "
                f"{most}; found {prepared.spec.search.trials}"
            )
        if not stored.storage and (original := folders.original_of(str(stored.id), folder)):
            # Under one id, the two folders' different trials would mix in MLflow.
            spec = prepared.spec.model_copy(update={"id": folders.new_id(stored.name)})
            prepared = replace(prepared, spec=spec)
            view.say(f"This is a copy of {original}, so it goes on as the new sweep {spec.id}")
            for key in ("mlflow_run_id", "mlflow_experiment_id"):
                record.put(key, None)
        save_code(folder, code)
        write_text(folder.spec, to_yaml(prepared.spec.plain()))
        forget(str(prepared.spec.id))  # if it was on a cluster, its id now leads here
        return _drive(prepared, record, folder, view, started)


def _code_to_resume(
    folder: Folder, stored: Spec, changes: Mapping[str, Any], view: View
) -> Snapshot:
    if not folder.code.exists() and "python_path" in changes:
        stored = load_spec(folder.spec, changes, resuming=True)
    code = stored_code(folder, stored)
    with suppress(InputError, OSError):
        now = Snapshot.take(stored).files
        if edited := [
            name for name in code.files if now.get(name, code.files[name]) != code.files[name]
        ]:
            view.warn(
                f"{listed(edited)} changed after this sweep began. It goes on with its own copy, "
                "so that its trials stay comparable. Run a new sweep to use the change."
            )
    return code


def _drive(
    prepared: Prepared, record: Record, folder: Folder, view: View, started: float
) -> Summary:
    if not folders.original_of(str(prepared.spec.id), folder):
        folders.adopt(str(prepared.spec.id), folder)
    if record.get("identity") is None:
        record.put("created", time.time())
        record.put("identity", _identity(prepared))
        remote_storage.send(prepared.spec, folder, folder.bundle.name)
    record.flush()
    remote_storage.send(prepared.spec, folder, folder.code.name, folder.spec.name)
    return Driver(prepared, record, folder, view, started).run()


def _identity(prepared: Prepared) -> dict[str, Any]:
    """Return everything that must stay the same for old and new trials to be comparable."""
    spec = prepared.spec.plain()
    identity = {key: spec[key] for key in ("name", "method", "seed", "data_fingerprint")}
    if init := spec["model"]["init"]:
        identity["model.init's content"] = open_cache().content_key([require_file(init)])[:16]
    identity |= {f"revisions.{name}": revision for name, revision in spec["revisions"].items()}
    for key in ("metric", "early_stopping"):
        identity[f"search.{key}"] = spec["search"][key]
    identity["data.positive"] = prepared.dataset.reading.positive
    confirm = prepared.spec.search.confirm
    identity["search.confirm"] = confirm.model_dump(exclude_none=True) if confirm else False
    for name, params in spec["baseline_spaces"].items():
        identity |= {f"search.baselines.{name}.{key}": entry for key, entry in params.items()}
    identity |= {f"{name} rows": size for name, size in prepared.dataset.sizes().items()}
    for section in ("model", "params"):
        identity |= {f"{section}.{key}": value for key, value in spec[section].items()}
    if prepared.dataset.lm_text is not None:
        identity["data.decoder"] = "beam"
    return as_first_stored(identity)


def _require_same(before: Mapping[str, Any] | None, now: Mapping[str, Any], folder: Folder) -> None:
    if not before:
        return
    differences = "".join(
        f"  {key}: was {shown(before.get(key))}, is now {shown(now.get(key))}\n"
        for key in {**before, **now}
        if before.get(key) != now.get(key) and key != "id"
    )
    if differences:
        raise InputError(
            f"{folder.path}: can't be resumed, as its data or space has changed:\n{differences}"
            "Undo the change, or run a new sweep that starts from this one's winners with\n"
            f"  --set search.warm_start={shlex.quote(str(folder.path))}"
        )
