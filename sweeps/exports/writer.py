"""Writes an export: one trained model's config, weights and MLflow model."""

import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.numpy

from sweeps.exports.mlflow_model import write_model
from sweeps.spec.encoded import dataset_for
from sweeps.spec.loading import to_yaml
from sweeps.spec.preparing import Prepared
from sweeps.spec.user_code import Snapshot
from sweeps.store.folder import Folder
from sweeps.store.ranking import find_winner
from sweeps.store.record import Record
from sweeps.store.remote_storage import checkpoints_of
from trainables.encoders.loading import save_encoder
from trainables.jobs import checkpoint_path
from trainables.serving.card import ModelCard

FILES = ("model", "weights.safetensors", "config.yaml")
"""These are written in order, so a folder that has the last one has them all."""


def fixed_config(
    prepared: Prepared, method: str, values: Mapping[str, Any], seed: int
) -> dict[str, Any]:
    """Return a spec that trains only this one configuration."""
    config = prepared.spec.plain()
    del config["id"], config["resources"], config["storage"], config["baseline_spaces"]
    model, params = prepared.spaces[method].separate(values)
    search = {"trials": 1, "metric": config["search"]["metric"]}
    search |= {"early_stopping": "none", "confirm": False, "baselines": []}
    config.update(method=method, seed=seed, model=model, params=params, search=search)
    config["revisions"] = {n: r for n, r in config["revisions"].items() if n == model["encoder"]}
    entries = [entry for entry in (method, model.get("factory", "")) if ":" in entry]
    return config | {"code_fingerprint": prepared.code.fingerprint(entries, prepared.spec.include)}


def model_weights(checkpoint: bytes) -> bytes | None:
    """Extract the model's weights, which a checkpoint has only if its trial trained to the end."""
    tensors = safetensors.numpy.load(checkpoint).items()
    weights = {k.removeprefix("model/"): tensor for k, tensor in tensors if k.startswith("model/")}
    return safetensors.numpy.save(weights) if weights else None


def write_export(
    folder: Path, prepared: Prepared, config: Mapping[str, Any], weights: bytes
) -> None:
    dataset, factory = dataset_for(prepared, config["model"]), config["model"].get("factory")
    tuned, shape = {}, dataset.input_shape
    if dataset.encoding == "finetuned":  # The export's encoder takes those weights as its own.
        tensors = safetensors.numpy.load(weights)
        names = [name for name in tensors if name.startswith("encoder.")]
        tuned = {name.removeprefix("encoder."): tensors.pop(name) for name in names}
        weights, shape = safetensors.numpy.save(tensors), tensors["backbone.1.weight"].shape[1:]
    card = ModelCard(
        kind=dataset.kind,
        transcribe=dataset.transcribe,
        classes=dataset.classes,
        input_shape=shape,
        preprocessing=dict(dataset.preprocessing),
        model=config["model"] | {"init": None},
        precision=config["params"]["precision"],
        reading=dataset.reading,
    )
    code = prepared.code.only([factory], prepared.spec.include) if factory else Snapshot()
    folder.mkdir(parents=True, exist_ok=True)
    for killed in folder.glob(".partial-*"):
        shutil.rmtree(killed)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".partial-") as scratch:
        write_model(Path(scratch, "model"), card, weights, code)
        if encoded := dataset.encoded:
            data = Path(scratch, "model/data")
            save_encoder(encoded.source, tuned, data / "encoder")
            (data / "projection.safetensors").write_bytes(
                safetensors.numpy.save(dict(encoded.projection))
            )
        Path(scratch, "weights.safetensors").write_bytes(weights)
        Path(scratch, "config.yaml").write_text(to_yaml(config), encoding="utf-8")
        (folder / FILES[-1]).unlink(missing_ok=True)
        shutil.rmtree(folder / "model", ignore_errors=True)
        for name in FILES:
            Path(scratch, name).replace(folder / name)


def write_best(prepared: Prepared, record: Record, folder: Folder) -> None:
    if best := find_winner(record.trials, prepared.spec.method):
        trial = best.runs[0]
        checkpoint = checkpoint_path(checkpoints_of(prepared.spec, folder), trial.number)
        if checkpoint.exists() and (weights := model_weights(checkpoint.read())):
            config = fixed_config(prepared, trial.method, trial.params, trial.seed)
            write_export(folder.best, prepared, config, weights)
