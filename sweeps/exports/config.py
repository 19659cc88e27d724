"""Builds an export's config, which is a spec that trains only the exported model."""

from collections.abc import Mapping
from typing import Any

from sweeps.spec.preparing import Prepared
from trainables.scoring.blend import Blend

Config = dict[str, Any]


def fixed_config(
    prepared: Prepared,
    method: str,
    values: Mapping[str, Any],
    seed: int,
    blend: Blend | None = None,
) -> Config:
    """Return a spec that trains only this one configuration, or a blend that has it or not."""
    config = prepared.spec.plain()
    del config["id"], config["resources"], config["storage"], config["baseline_spaces"]
    model, params = prepared.spaces[method].separate(values)
    search = {"trials": 1, "metric": config["search"]["metric"]}
    search |= {"early_stopping": "none", "confirm": False, "baselines": []}
    config.update(method=method, seed=seed, model=model, params=params, search=search)
    config["blend"] = blend and blend.model_dump(mode="json", exclude_none=True)
    config["revisions"] = {n: r for n, r in config["revisions"].items() if n == model["encoder"]}
    named = (method, *members_of(config), model.get("factory", ""))
    entries = [entry for entry in dict.fromkeys(named) if ":" in entry]
    return config | {"code_fingerprint": prepared.code.fingerprint(entries, prepared.spec.include)}


def members_of(config: Config) -> dict[str, dict[str, Any]]:
    """Return the ``model`` and ``params`` of each member. All take the config's own inputs."""
    members = config["blend"]["members"] if config["blend"] else {config["method"]: {}}
    shared = {key: value for key, value in config["model"].items() if key in ("encoder", "init")}
    return {
        name: {
            "model": member.get("model", config["model"]) | shared,
            "params": member.get("params", config["params"] if name == config["method"] else {}),
        }
        for name, member in members.items()
    }
