"""Writes an export: one trained model's config, weights and MLflow model."""

import json
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from sweeps.exports.config import Config, members_of
from sweeps.exports.files import FILES, link_weights
from sweeps.exports.mlflow_model import write_model
from sweeps.spec.encoded import dataset_for
from sweeps.spec.loading import to_yaml
from sweeps.spec.preparing import Prepared
from sweeps.spec.user_code import Snapshot
from trainables.encoders.loading import save_encoder
from trainables.scoring.blend import Blend
from trainables.serving.card import ModelCard
from trainables.simple import SIMPLE_MODELS

Weights = dict[str, NDArray[Any]]


def model_weights(checkpoint: bytes) -> Weights:
    """Extract the model's weights, which a checkpoint has only if its trial trained to the end."""
    tensors = safetensors.numpy.load(checkpoint).items()
    return {k.removeprefix("model/"): tensor for k, tensor in tensors if k.startswith("model/")}


def write_export(
    folder: Path, prepared: Prepared, config: Config, members: Mapping[str, Weights]
) -> None:
    dataset, factory = dataset_for(prepared, config["model"]), config["model"].get("factory")
    tuned, shape = {}, dataset.input_shape
    if dataset.encoding == "finetuned":  # The export's encoder takes those weights as its own.
        [tensors] = members.values()
        names = [name for name in tensors if name.startswith("encoder.")]
        tuned = {name.removeprefix("encoder."): tensors.pop(name) for name in names}
        first = tensors["backbone.embed.weight" if dataset.transcribe else "backbone.1.weight"]
        shape = (first.shape[1] // config["model"].get("stride", 1),)
    blend = config["blend"] and Blend.parse(config["blend"])
    for name, member in members_of(config).items() if blend else ():
        if name not in SIMPLE_MODELS and name != config["method"]:
            own = {"model": member["model"] | {"init": None}}
            blend.members[name] = blend.members[name].model_copy(update=own)
    card = ModelCard(
        kind=dataset.kind,
        transcribe=dataset.transcribe,
        classes=dataset.classes,
        input_shape=shape,
        preprocessing=dict(dataset.preprocessing),
        model=config["model"] | {"init": None},
        precision=config["params"]["precision"],
        reading=dataset.reading,
        decoder="greedy" if dataset.lm_text is None else "beam",
        blend=blend,
    )
    weights = safetensors.numpy.save(
        {
            card.weights_prefix(name) + key: np.ascontiguousarray(array) if array.ndim else array
            for name, arrays in members.items()
            for key, array in arrays.items()
        }
    )
    code = prepared.code.only([factory], prepared.spec.include) if factory else Snapshot()
    folder.mkdir(parents=True, exist_ok=True)
    for killed in folder.glob(".partial-*"):
        shutil.rmtree(killed)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".partial-") as scratch:
        write_model(Path(scratch, "model"), card, weights, code)
        data = Path(scratch, "model/data")
        if bigrams := dataset.bigrams():
            (data / "bigrams.json").write_text(json.dumps(bigrams))
        if encoded := dataset.encoded:
            save_encoder(encoded.source, tuned, data / "encoder")
            (data / "projection.safetensors").write_bytes(
                safetensors.numpy.save(dict(encoded.projection))
            )
        link_weights(Path(scratch))
        Path(scratch, "config.yaml").write_text(to_yaml(config), encoding="utf-8")
        (folder / FILES[-1]).unlink(missing_ok=True)
        shutil.rmtree(folder / "model", ignore_errors=True)
        for name in FILES:
            Path(scratch, name).replace(folder / name)
