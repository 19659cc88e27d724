"""Decides whether a spec uses pretrained encoders, and which."""

from collections.abc import Iterator
from typing import Any

from sweeps.spec.schema import Spec
from sweeps.spec.space import asks_for_encoder, model_keys
from trainables.data.dataset import Dataset
from trainables.data.load import EncoderUse
from trainables.encoders.sources import local_source
from trainables.errors import InputError
from trainables.models import DEFAULT_ENCODERS, OnEncoder, with_default_name

_FINETUNE_RATES = {"low": 0.003, "high": 0.03, "log": True}


def encoder_use(spec: Spec) -> EncoderUse | None:
    """Return how an encoder is used where the data has a use for one, or None if it never is."""
    if model_keys(spec) and not asks_for_encoder(spec):
        return None
    model = OnEncoder.parse({"encoder": "default", **spec.model, "name": "mlp"}, "model")
    return EncoderUse(model.max_unlabeled, bool(model.finetune))


def default_model(spec: Spec, dataset: Dataset) -> dict[str, Any]:
    """Return the spec's ``model``, with the default encoder or name for this data."""
    if dataset.encoding == "finetuned" and dataset.kind == "table":
        raise InputError(
            "model.finetune: needs text alone, and this table has other inputs. List those under "
            "data.ignore, or leave the encoder frozen."
        )
    if dataset.encoding:
        return {"encoder": DEFAULT_ENCODERS[dataset.kind], **spec.model}
    if not asks_for_encoder(spec):
        return with_default_name(spec.model, dataset.kind)
    if dataset.transcribe:
        raise InputError(
            "model.encoder: can't transcribe. Use `model: {name: conformer}` or, if each text is "
            "a class, set data.task to classify."
        )
    raise InputError(
        f"model.encoder: {spec.data.source} has no images, sound or free text to encode. List a "
        "column under data.text, or remove the encoder."
    )


def encoder_params(spec: Spec) -> dict[str, Any]:
    """Return the entries that an encoder adds to the default search space."""
    is_open = asks_for_encoder(spec) and "finetune_rate" not in spec.model
    return (
        {"model.finetune_rate": _FINETUNE_RATES} if is_open and spec.model.get("finetune") else {}
    )


def local_encoder_files(spec: Spec) -> Iterator[str]:
    """Yield the files of the encoders that are folders on this machine."""
    entry = spec.params.get("model.encoder")
    options = entry.get("options") if isinstance(entry, dict) else entry
    for name in (spec.model.get("encoder"), *(options if isinstance(options, list) else [options])):
        if name and "://" not in name and (source := local_source(name)):
            yield from source.paths()
