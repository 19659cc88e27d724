"""Loads and saves encoders. ``transformers`` is imported only when one has to be run."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainables.encoders.sources import EncoderSource
from trainables.errors import InputError
from trainables.garbage import gc_paused

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from trainables.encoders.base import Encoder


def load_encoder(source: EncoderSource, form: Mapping[str, Any]) -> Encoder:
    """Load an encoder on the CPU in float32, with its weights frozen."""
    with gc_paused():
        import torch

        from trainables.encoders.base import quiet_transformers
    try:
        # Loading draws random numbers for unused weights, which must not shift a trial's own.
        with gc_paused(), quiet_transformers(), torch.random.fork_rng([]):
            return _family(source)(source, form)
    except Exception as error:  # transformers raises many types.
        cause = " ".join(str(error).split())[:400]
        if "trust_remote_code" in str(error):
            cause = "it needs code of its own, and that is never run"
        raise InputError(f"model.encoder: {source.name} can't be loaded: {cause}") from error


def _family(source: EncoderSource) -> Any:
    config = source.config()
    # Quantisers download kernels, and the other key can name a pickle.
    for key in config.keys() & {"quantization_config", "transformers_weights"}:
        raise ValueError(f"its config.json has {key}. Use the model's plain weights")
    if source.kind == "image":
        from trainables.encoders.image import ImageEncoder

        return ImageEncoder
    if source.kind == "text":
        from trainables.encoders.text import TextEncoder

        if config.get("is_encoder_decoder"):
            raise ValueError("it has a decoder too. Use a sentence encoder, or one such as BERT")
        return TextEncoder
    from trainables.encoders.audio import Wav2Vec2Encoder, WhisperEncoder

    if config.get("model_type") != "whisper" and "conv_stride" not in config:
        raise ValueError("for sound, only Whisper and the wav2vec2 family are supported")
    return WhisperEncoder if config.get("model_type") == "whisper" else Wav2Vec2Encoder


def save_encoder(source: EncoderSource, tuned: Mapping[str, NDArray[Any]], folder: Path) -> None:
    """Copy an encoder with any ``tuned`` weights in place of its own, and without a decoder."""
    is_changed = tuned or source.config().get("is_encoder_decoder")
    for name in set(source.files()).difference(source.weights() if is_changed else ()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source.path / name, folder / name)
    if is_changed:
        import torch

        from trainables.encoders.base import quiet_transformers

        encoder = load_encoder(source, {})
        if tuned:
            encoder.load_state_dict({name: torch.tensor(array) for name, array in tuned.items()})
        with quiet_transformers():
            encoder.model.save_pretrained(folder, save_original_format=False)
