"""Decides whether a spec uses pretrained encoders, and which."""

from collections.abc import Iterator
from typing import Any

from sweeps.spec.schema import Spec
from sweeps.spec.space import asks_for_encoder, model_keys
from trainables.data.dataset import Dataset
from trainables.data.label_prior import labels_are_known
from trainables.data.load import EncoderUse
from trainables.encoders.sources import local_source
from trainables.errors import InputError
from trainables.models import DEFAULT_ENCODERS, ENCODER_KEYS, ConformerOnEncoder, with_default_name

_FOR_FREE_SPEECH = {"subsampling": "convolution", "kernel": 7}
_FINETUNE_RATES = {"low": 0.003, "high": 0.03, "log": True}


def encoder_use(spec: Spec) -> EncoderUse | None:
    """Return how an encoder is used where the data has a use for one, or None if it never is."""
    if model_keys(spec) and not asks_for_encoder(spec):
        return None
    own = {key: value for key, value in spec.model.items() if key in ENCODER_KEYS}
    model = ConformerOnEncoder.parse({"encoder": "default", **own}, "model")
    return EncoderUse(model.max_unlabeled, bool(model.finetune), model.layer)


def default_model(spec: Spec, dataset: Dataset) -> dict[str, Any]:
    """Return the spec's ``model``, with the default encoder or name for this data."""
    if dataset.encoding == "finetuned" and dataset.kind == "table":
        raise InputError(
            "model.finetune: needs text alone, and this table has other inputs. List those under "
            "data.ignore, or leave the encoder frozen."
        )
    if dataset.encoding:
        name = "conformer" if dataset.transcribe else "mlp"
        if str(spec.model.get("name", name)).lower() != name:
            task = "transcripts" if dataset.transcribe else "classes"
            raise InputError(
                f"model.name: for {task}, an encoder goes under {name}. Remove the name."
            )
        return {"name": name, "encoder": DEFAULT_ENCODERS[dataset.kind], **spec.model}
    if not asks_for_encoder(spec):
        model = with_default_name(spec.model, dataset.kind)
        is_new = not spec.data_fingerprint and "factory" not in model
        return _FOR_FREE_SPEECH | model if is_new and not labels_are_known(dataset) else model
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
