"""Finds the configurations of earlier winners, which a new sweep tries first."""

from pathlib import Path
from typing import Any

from sweeps.spec.loading import read_stored
from sweeps.spec.schema import Spec
from sweeps.store.ranking import finalists, find_winner
from sweeps.store.record import Record
from sweeps.store.remote_storage import locate
from trainables.errors import InputError

Starts = dict[str, list[dict[str, Any]]]
_MAX_STARTS = 4


def earlier_winners(spec: Spec) -> Starts:
    """Return each method's configurations, without scores: on other data or ranges they mislead."""
    source = spec.search.warm_start
    if source is None:
        return {}
    try:
        found = _from_config(Path(source)) or _from_sweep(source)
    except InputError as error:
        raise InputError(f"search.warm_start: {error}") from None
    if not found.get(spec.method):
        raise InputError(
            f"search.warm_start: {source} has no finished trial of {spec.method}; found "
            f"{', '.join(method for method in found if found[method]) or 'none'}. An export "
            "may lack a method that its sweep has."
        )
    return found


def _from_config(path: Path) -> Starts:
    path = path / "config.yaml" if path.is_dir() else path
    if not path.is_file():
        return {}
    config = read_stored(path)
    fixed = {k: v for k, v in config.params.items() if not isinstance(v, dict | list)}
    members = config.blend.members.items() if config.blend else ()
    found = {name: (m.params or {}, m.model) for name, m in members if m.model}
    found[config.method] = fixed, config.model
    return {
        method: [params | {f"model.{k}": v for k, v in model.items()}]
        for method, (params, model) in found.items()
    }


def _from_sweep(source: str) -> Starts:
    trials, found = Record(locate(source).journal).trials, {}
    for method in dict.fromkeys(trial.method for trial in trials.values()):
        best = find_winner(trials, method)
        ranked = [best.trial] if best else []
        ranked += [t for t in finalists(trials.values(), method, _MAX_STARTS) if t not in ranked]
        found[method] = [trial.params for trial in ranked[:_MAX_STARTS]]
    return found
