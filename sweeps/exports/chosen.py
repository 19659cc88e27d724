"""Exports the best model, a contender or a trial of a sweep whose folder is on this machine."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from dashboards.live import View
from dashboards.text import describe_export
from sweeps.exports.config import fixed_config
from sweeps.exports.contenders import best_name, contender_config, saved_weights
from sweeps.exports.figures import params_of, scores_of
from sweeps.exports.files import FILES, WEIGHTS
from sweeps.exports.stored import as_trained
from sweeps.exports.training import train_config
from sweeps.exports.writer import model_weights, write_export
from sweeps.results.outcome import Outcome, Result
from sweeps.results.summary import Summary
from sweeps.spec.loading import read_stored
from sweeps.spec.preparing import Prepared
from sweeps.store.folder import Folder
from sweeps.store.ranking import find_winner
from sweeps.store.record import Record, Trial
from sweeps.store.remote_storage import checkpoints_of
from trainables.errors import InputError, choices, shown
from trainables.jobs import checkpoint_path


def export_chosen(
    folder: Folder,
    out: Path,
    number: int | None,
    method: str | None,
    register: str | None,
    view: View,
) -> None:
    """Export the trial of this ``number``, the winner of ``method``, or else the best of all.

    The weights' second name is left for `link_weights`, so that they travel only once.
    """
    spec, record = read_stored(folder.spec), Record(folder.journal)
    if number is not None and number not in record.trials:
        raise InputError(f"--trial: should be from 0 to {len(record.trials) - 1}; found {number}")
    is_final = record.get("status") == "finished"
    if number is None:
        name = _contender(record, method) if method else best_name(record, spec.method)
        if name is None:
            raise InputError(
                f"{spec.id}: no trial is complete yet. --trial exports any, by training it."
            )
        trial = best.tested[0] if (best := find_winner(record.trials, name)) else None
        if not is_final:
            view.warn(f"{spec.id} has not finished, so this is only its best so far.")
    else:
        trial = record.trials[number]
        name = trial.method
    outcome = Outcome.of(record)
    result = _result(record, outcome, name) if outcome and number is None else None
    is_chosen = is_final or outcome is not None
    if number is None and not method and is_chosen and (folder.best / FILES[-1]).exists():
        if outcome and not result:  # another trial has won since ``best/`` was written
            trial, result = None, outcome.results[name]
        for file in Folder(folder.best).files(
            "model", FILES[-1]
        ):  # without a read-only folder's modes
            (copy := out / file.relative_to(folder.best)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
    else:
        with as_trained(folder) as prepared:
            if trial and number is not None:
                _build_trial(prepared, folder, trial, out, view)
            else:
                _build_contender(prepared, record, folder, name, out, view)
    (out / WEIGHTS).unlink(missing_ok=True)
    what = _described(folder, name, trial)
    view.say(f"Exported {what}")
    if register:
        from sweeps.tracking.registry import Registered, register_model

        params = params_of(read_stored(out / FILES[-1]))
        export = Registered(name, trial, what, params, scores_of(result, trial))
        version = register_model(spec, export, out / "model", register)
        view.say(f"Registered as version {version} of {register}")


def _result(record: Record, outcome: Outcome, name: str) -> Result | None:
    best = find_winner(record.trials, name)
    return outcome.result_of(best) if best else outcome.results.get(name)


def _contender(record: Record, asked: str) -> str:
    outcome = Outcome.of(record)
    methods = dict.fromkeys(trial.method for trial in record.trials.values())
    names = [method for method in methods if find_winner(record.trials, method)]
    names += outcome.simple_params if outcome else ()
    name = asked if asked in names else asked.strip().lower().replace("_", "-")
    if name not in names:
        raise InputError(f"--method: {shown(asked)} has no winner here. {choices(asked, names)}")
    return name


def _described(folder: Folder, name: str, trial: Trial | None) -> str:
    if trial:
        relation = {"confirm": "which confirms", "final": "the final fit of"}.get(trial.role)
        return f"trial {trial.number} of {name}" + f", {relation} trial {trial.parent}" * bool(
            relation
        )
    export = Summary.model_validate_json(folder.summary.read_bytes()).export
    return describe_export(export.model_dump()) if export and export.name == name else name


def _build_contender(
    prepared: Prepared, record: Record, folder: Folder, name: str, out: Path, view: View
) -> None:
    config = contender_config(prepared, record, name)
    weights = saved_weights(prepared, record, folder, config)
    if weights is None:
        view.say(f"{name} has no final checkpoint, so it is trained here")
        with tempfile.TemporaryDirectory() as scratch:
            weights = train_config(prepared, config, Path(scratch), view, scored=False).weights
    write_export(out, prepared, config, weights)


def _build_trial(prepared: Prepared, folder: Folder, trial: Trial, out: Path, view: View) -> None:
    config, checkpoint = fixed_config(prepared, trial.method, trial.params, trial.seed), b""
    lacks_labels = prepared.dataset.refit and trial.role != "final"
    with suppress(FileNotFoundError):
        if not lacks_labels:
            checkpoint = checkpoint_path(checkpoints_of(prepared.spec, folder), trial.number).read()
    saved = model_weights(checkpoint) if checkpoint and trial.state == "complete" else None
    if saved:
        write_export(out, prepared, config, {trial.method: saved})
        return
    if lacks_labels:
        view.say(f"Trial {trial.number} held some labels out, so it is trained on all of them here")
    else:
        view.say(f"Trial {trial.number} has no final checkpoint, so it is trained to its end here")
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint_path(Path(scratch), 0).write_bytes(checkpoint)
        weights = train_config(prepared, config, Path(scratch), view, scored=False).weights
    write_export(out, prepared, config, weights)
