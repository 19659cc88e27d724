"""Gives the parameters and scores with which an export is registered."""

from typing import Any

from sweeps.exports.config import members_of
from sweeps.results.outcome import Result
from sweeps.spec.schema import Spec
from sweeps.store.record import Trial
from trainables.simple import SIMPLE_MODELS


def scores_of(result: Result | None, trial: Trial | None) -> dict[str, float]:
    """Return an export's scores. A trial that ended early has none for the weights exported."""
    if result:
        scores = {"validation": result.validation}
        scores |= {"test": result.tests[0]} if result.tests else {}
        return scores | {f"export_{name}": value for name, value in result.metrics.items()}
    if trial and trial.state == "complete" and trial.value is not None:
        return {"validation": trial.value}
    return {}


def params_of(spec: Spec) -> dict[str, Any]:
    """Return the settings of an export. Those of a blend begin with their member's name."""
    members = members_of({"blend": None} | spec.model_dump(mode="json", exclude_none=True))
    params = {"seed": spec.seed}
    for name, member in members.items():
        own = dict(member["params"])
        if name not in SIMPLE_MODELS:
            own |= {f"model.{key}": value for key, value in member["model"].items()}
        prefix = f"{name}." * (len(members) > 1)
        params |= {prefix + key: value for key, value in own.items() if value is not None}
    return params
