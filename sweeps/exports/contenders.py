"""Finds the config and weights of a sweep's contenders, and writes the best to ``best/``."""

from contextlib import suppress

from sweeps.exports.config import Config, fixed_config
from sweeps.exports.writer import Weights, model_weights, write_export
from sweeps.results.outcome import Outcome
from sweeps.search.retention import PREDICTIONS
from sweeps.spec.preparing import Prepared
from sweeps.store.folder import Folder
from sweeps.store.ranking import find_winner
from sweeps.store.record import Record
from sweeps.store.remote_storage import checkpoints_of
from trainables.jobs import checkpoint_path
from trainables.scoring.blend import Blend
from trainables.storage import StoragePath


def contender_config(prepared: Prepared, record: Record, name: str) -> Config:
    """Return the config of a method's winner, a simple model or a blend, calibrated if scored."""
    outcome, runs = Outcome.of(record), {}
    for each in prepared.spaces:
        if best := find_winner(record.trials, each):
            runs[each] = best.tested[0]
            if outcome and each == name and not outcome.result_of(best):
                outcome = None
    blend: Blend | None = outcome.results[name].blend if outcome else None
    names = list(blend.members) if blend else [name]
    own = runs.get(prepared.spec.method) or runs[name]
    first = next((runs[each] for each in names if each in runs), own)
    # A blend's config keeps the method's winner at its top, where a warm start looks for it.
    if len(names) > 1 and first.params.get("model.encoder") == own.params.get("model.encoder"):
        first = own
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
    return fixed_config(prepared, first.method, first.params, first.seed, blend)


def saved_weights(
    prepared: Prepared, record: Record, folder: Folder, config: Config, partial: bool = False
) -> dict[str, Weights] | None:
    """Return the weights of each member of a contender's config, unless one's are gone.

    With ``partial``, a run that held some labels out may stand in for a final run still to come.
    """
    checkpoints, found = checkpoints_of(prepared.spec, folder), {}
    for name in config["blend"]["members"] if config["blend"] else [config["method"]]:
        best = find_winner(record.trials, name)
        if best and prepared.dataset.refit and not best.finals and not partial:
            return None
        found[name] = Weights()
        with suppress(FileNotFoundError):
            path = checkpoint_path(checkpoints, best.tested[0].number if best else name)
            found[name] = model_weights(path.read())
    return found if all(found.values()) else None


def best_name(record: Record, method: str) -> str | None:
    """Name what ``best/`` holds: the best of all or, until that is known, the sweep's method."""
    if outcome := Outcome.of(record):
        return outcome.best
    return method if find_winner(record.trials, method) else None


def write_best(prepared: Prepared, record: Record, folder: Folder) -> None:
    """Write ``best/`` and its predictions. A sweep that is stopped while it is extended keeps its
    earlier ones."""
    outcome = Outcome.of(record)
    if outcome and not outcome.is_current(record):
        return
    with suppress(FileNotFoundError):
        predictions = (checkpoints_of(prepared.spec, folder) / PREDICTIONS).read()
        StoragePath.of(folder.predictions).write(predictions)
    if name := best_name(record, prepared.spec.method):
        config = contender_config(prepared, record, name)
        if weights := saved_weights(prepared, record, folder, config, partial=True):
            write_export(folder.best, prepared, config, weights)
