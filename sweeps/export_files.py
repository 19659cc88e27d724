"""Writes an export: one trained model's config, weights and MLflow model."""

import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.numpy

from sweeps.mlflow_model import write_model
from sweeps.own_code import find_code
from sweeps.prepared import Prepared
from sweeps.spec_files import to_yaml
from trainables.serving.card import Card

FILES = ("model", "weights.safetensors", "config.yaml")
"""In the order of writing, so a folder that has the last has them all."""


def fixed_config(
    prepared: Prepared, method: str, values: Mapping[str, Any], seed: int
) -> dict[str, Any]:
    """A spec that trains this one setting."""
    config = prepared.spec.plain()
    del config["id"], config["resources"], config["storage"], config["baseline_spaces"]
    model, params = prepared.spaces[method].separate(values)
    search = {"trials": 1, "metric": config["search"]["metric"]}
    search |= {"early_stopping": "none", "confirm": False, "baselines": []}
    return config | {
        "method": method,
        "seed": seed,
        "model": model,
        "params": params,
        "search": search,
    }


def model_weights(checkpoint: bytes) -> bytes | None:
    """None unless its trial was trained to the end."""
    tensors = safetensors.numpy.load(checkpoint).items()
    weights = {
        key.removeprefix("model/"): value for key, value in tensors if key.startswith("model/")
    }
    return safetensors.numpy.save(weights) if weights else None


def write_export(
    folder: Path, prepared: Prepared, config: Mapping[str, Any], weights: bytes
) -> None:
    dataset, factory = prepared.dataset, config["model"].get("factory")
    card = Card(
        kind=dataset.kind,
        transcribe=dataset.transcribe,
        classes=dataset.classes,
        input_shape=dataset.input_shape,
        preprocessing=dict(dataset.preprocessing),
        model=config["model"] | {"init": None},
        precision=config["params"]["precision"],
    )
    code = find_code([factory] if factory else [], prepared.spec.python_path)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".partial-") as scratch:
        write_model(Path(scratch, "model"), card, weights, code)
        Path(scratch, "weights.safetensors").write_bytes(weights)
        Path(scratch, "config.yaml").write_text(to_yaml(config), encoding="utf-8")
        (folder / FILES[-1]).unlink(missing_ok=True)
        shutil.rmtree(folder / "model", ignore_errors=True)
        for name in FILES:
            Path(scratch, name).replace(folder / name)
