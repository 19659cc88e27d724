"""Finds the config and weights of a sweep's contenders, and writes the best to ``best/``."""

from contextlib import suppress

from sweeps.exports.config import Config, fixed_config
from sweeps.exports.writer import Weights, model_weights, write_export
from sweeps.results.outcome import Outcome
from sweeps.spec.preparing import Prepared
from sweeps.store.folder import Folder
from sweeps.store.ranking import find_winner
from sweeps.store.record import Record
from sweeps.store.remote_storage import checkpoints_of
from trainables.jobs import checkpoint_path
from trainables.scoring.blend import Blend


def contender_config(prepared: Prepared, record: Record, name: str) -> Config:
    """Return the config of a method's winner, a simple model or a blend, calibrated if scored."""
    outcome, method = Outcome.of(record), prepared.spec.method
    runs = {}
    for each in prepared.spaces:
        if best := find_winner(record.trials, each):
            runs[each] = best.tested[0]
            if outcome and each == name and not outcome.result_of(best):
                outcome = None
    blend: Blend | None = outcome.results[name].blend if outcome else None
    names = list(blend.members) if blend else [name]
    first = next((runs[each] for each in names if each in runs), runs.get(method))
    assert first is not None
    values = first.params
    if blend and outcome:
        members = {}
        for each, member in blend.members.items():
            if each not in runs:
                member = member.model_copy(update={"params": outcome.simple_params[each]})
            elif each != first.method:
                model, params = prepared.spaces[each].separate(runs[each].params)
                member = member.model_copy(update={"model": model, "params": params})
            members[each] = member
        blend = blend.model_copy(update={"members": members})
        if prepared.encoders and first.method not in names:  # Simple models take the first one.
            values = values | {"model.encoder": prepared.spaces[method].models()[0]["encoder"]}
    return fixed_config(prepared, first.method, values, first.seed, blend)


def saved_weights(
    prepared: Prepared, record: Record, folder: Folder, config: Config
) -> dict[str, Weights] | None:
    """Return the weights of each member of a contender's config, unless one's are gone."""
    checkpoints, found = checkpoints_of(prepared.spec, folder), {}
    for name in config["blend"]["members"] if config["blend"] else [config["method"]]:
        best = find_winner(record.trials, name)
        found[name] = Weights()
        with suppress(FileNotFoundError):
            path = checkpoint_path(checkpoints, best.tested[0].number if best else name)
            found[name] = model_weights(path.read())
    return found if all(found.values()) else None


def best_name(record: Record, method: str) -> str | None:
    """Name the best of all or, while the outcome is unknown or out of date, the sweep's method."""
    outcome = Outcome.of(record)
    if outcome and outcome.is_current(record):
        return outcome.best
    return method if find_winner(record.trials, method) else None


def write_best(prepared: Prepared, record: Record, folder: Folder) -> None:
    """Write ``best/``. A sweep that is stopped while it is extended keeps its earlier one."""
    outcome = Outcome.of(record)
    if outcome and not outcome.is_current(record):
        return
    if name := best_name(record, prepared.spec.method):
        config = contender_config(prepared, record, name)
        if weights := saved_weights(prepared, record, folder, config):
            write_export(folder.best, prepared, config, weights)
