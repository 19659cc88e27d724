"""Exports a trial of a sweep whose folder is on this machine."""

import shutil
import tempfile
from pathlib import Path

from dashboards.live import View
from sweeps.exports.training import train_config
from sweeps.exports.writer import FILES, fixed_config, model_weights, write_export
from sweeps.spec.loading import load_spec, read_stored
from sweeps.spec.preparing import prepare
from sweeps.spec.user_code import Snapshot
from sweeps.store.code import stored_code
from sweeps.store.folder import Folder
from sweeps.store.ranking import find_winner
from sweeps.store.record import Record, Trial
from sweeps.store.remote_storage import checkpoints_of
from trainables.errors import InputError
from trainables.jobs import checkpoint_path


def export_trial(
    folder: Folder, out: Path, number: int | None, register: str | None, view: View
) -> None:
    spec, record = read_stored(folder.spec), Record(folder.journal)
    best = find_winner(record.trials, spec.method)
    if number is None and best is None:
        raise InputError(
            f"{spec.id}: no trial is complete yet. --trial exports any, by training it."
        )
    if number is not None and number not in record.trials:
        raise InputError(f"--trial: should be from 0 to {len(record.trials) - 1}; found {number}")
    trial = best.runs[0] if best and number is None else record.trials[number or 0]
    is_final = record.get("status") == "finished"
    if number is None and not is_final:
        view.warn(f"{spec.id} has not finished, so this is only its best trial so far.")
    if best and trial is best.runs[0] and is_final and (folder.best / FILES[-1]).exists():
        for file in Folder(folder.best).files(*FILES):  # without a read-only folder's modes
            (copy := out / file.relative_to(folder.best)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
    else:
        with folder.with_bundle(), stored_code(folder, spec).imported() as code:
            _build(folder, code, trial, out, view)
    confirms = f", which confirms trial {trial.parent}" * (trial.role == "confirm")
    view.say(f"Exported trial {trial.number} of {trial.method}{confirms}")
    if register:
        from sweeps.tracking.registry import register_model

        version = register_model(spec, trial, out / "model", register)
        view.say(f"Registered as version {version} of {register}")


def _build(folder: Folder, code: Snapshot, trial: Trial, out: Path, view: View) -> None:
    stored = load_spec(folder.spec, resuming=True)
    prepared = prepare(stored, code=code)
    if prepared.spec.data_fingerprint != stored.data_fingerprint:
        raise InputError(f"{stored.data.source}: has changed since {stored.id} was trained on it.")
    if stored.code_fingerprint not in (None, prepared.spec.code_fingerprint):
        raise InputError(f"{stored.id}: an installed module that it names has changed since.")
    config = fixed_config(prepared, trial.method, trial.params, trial.seed)
    try:
        checkpoint = checkpoint_path(checkpoints_of(stored, folder), trial.number).read()
    except FileNotFoundError:
        checkpoint = b""
    weights = model_weights(checkpoint) if checkpoint and trial.state == "complete" else None
    if weights is None:
        view.say(f"Trial {trial.number} has no final checkpoint, so it is trained to its end here")
        with tempfile.TemporaryDirectory() as scratch:
            checkpoint_path(Path(scratch), 0).write_bytes(checkpoint)
            _, weights = train_config(prepared, config, Path(scratch), view, test=False)
    write_export(out, prepared, config, weights)
