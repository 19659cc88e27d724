"""Defines what every family of encoders shares: loading, batching and choosing blocks to train."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any, Self

import torch
import transformers
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from trainables.encoders.sources import EncoderSource
from trainables.errors import InputError
from trainables.models.layers import length_mask
from trainables.parallel import for_each

SAFELY: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
_NO_KERNELS = {"use_kernels": False, "attn_implementation": None, "experts_implementation": None}
"""transformers would otherwise fetch compiled code from the Hub, by default or as a config asks."""
_UNUSED = ("pooler.", "masked_spec_embed", "mask_token")
"""Checkpoints often lack these weights, which play no part in the features."""
_BATCH_VALUES = {"cpu": 1 << 19, "cuda": 1 << 23}


class Encoder(nn.Module, ABC):
    """An encoder maps each raw input to one row of features, or a clip to frames, in two stages.

    `prepare` applies the model's own preprocessing and any layers that are never trained. It gives
    pixels ``[C, H, W]`` or frames ``[T, D]``, which can be cached, augmented and mixed. `forward`
    does the rest.
    """

    has_frames = True

    def __init__(self, source: EncoderSource, form: Mapping[str, Any], **options: Any) -> None:
        """``form`` holds the settings by which the data set's raw inputs are decoded."""
        super().__init__()
        self.source, self.form = source, form
        self.model = load_model(self._model_class(), source, **options)
        self.requires_grad_(False).eval()

    def _model_class(self) -> Any:
        return transformers.AutoModel

    @abstractmethod
    def prepare(self, items: Sequence[Any]) -> list[Tensor]: ...

    @abstractmethod
    def pooled(self, inputs: Tensor, mask: Tensor | None) -> Tensor:
        """Return features ``[B, D]`` or frames. ``mask`` is None if no input is padded."""

    def forward(self, inputs: Tensor, lengths: Tensor | None = None) -> Tensor:
        mask = None if lengths is None else length_mask(lengths, inputs.shape[1])
        features = self.pooled(inputs, mask).to(torch.promote_types(inputs.dtype, torch.float32))
        return functional.layer_norm(features, features.shape[-1:], eps=1e-12)

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, so that batch norm keeps its pretrained statistics."""
        return super().train(False)

    def blocks(self) -> list[nn.Module]:
        """Return the largest stack of blocks, lowest first. A ResNet's blocks are its stages."""
        stacks = (each for each in self._body().modules() if isinstance(each, nn.ModuleList))
        return list(max(stacks, key=lambda stack: sum(w.numel() for w in stack.parameters())))

    def _body(self) -> nn.Module:
        return self.model

    def unfreeze(self, count: int | str) -> Self:
        blocks = self.blocks()
        if isinstance(count, int) and count > len(blocks):
            raise InputError(
                f"model.finetune: {self.source.name} has {len(blocks)} blocks; found {count}"
            )
        for block in blocks[-count:] if isinstance(count, int) else blocks:
            block.requires_grad_()
        return self

    def for_inference(self, device: torch.device) -> Self:
        """Move to the device, in bfloat16 if it has instructions for that."""
        if device.type == "cuda":
            is_native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            is_native = torch.cpu._is_avx512_bf16_supported()
        return self.to(device, torch.bfloat16 if is_native else torch.float32)

    def encode(self, prepared: Sequence[Tensor]) -> list[NDArray[Any]]:
        """Return each prepared input's features ``[D]``, or its frames ``[T, D]``."""
        device, features = self.model.device, dict[int, NDArray[Any]]()

        @torch.inference_mode()
        def run(rows: list[int]) -> None:
            inputs, lengths = [prepared[row] for row in rows], None
            if len(inputs[0]) != len(inputs[-1]):
                lengths = torch.tensor([*map(len, inputs)], device=device)
            batch = pad_sequence(inputs, batch_first=True).to(device, self.model.dtype)
            for row, own in zip(rows, self(batch, lengths).cpu().numpy(), strict=True):
                features[row] = (
                    own if own.ndim == 1 else own[: len(prepared[row])].astype("float16")
                )

        batches = list(_batches(prepared, device.type))
        if device.type == "cpu":
            for_each(run, batches)
        else:
            for rows in batches:
                run(rows)
        return [features[row] for row in range(len(prepared))]


def load_model(kind: Any, source: EncoderSource, **options: Any) -> Any:
    """Load whole weights in float32, and run no code that comes with them."""
    model, found = kind.from_pretrained(
        source.path,
        use_safetensors=True,
        dtype=torch.float32,
        output_loading_info=True,
        **SAFELY,
        **_NO_KERNELS,
        **options,
    )
    lacking = [key for key in found["missing_keys"] if not any(u in key for u in _UNUSED)]
    if lacking:  # They would be random, with no more than a line in a log to say so.
        raise ValueError(f"{len(lacking)} of its weights are missing, such as {min(lacking)}")
    return model


def _batches(prepared: Sequence[Tensor], device: str) -> Iterator[list[int]]:
    """Batch inputs by length, longest first. A CPU gains nothing from padding, and without it an
    input's features don't depend on the rest of its batch."""
    order = sorted(range(len(prepared)), key=lambda row: -len(prepared[row]))
    for _, group in groupby(order, lambda row: len(prepared[row]) if device == "cpu" else 0):
        rows = list(group)
        while rows:
            size = max(_BATCH_VALUES[device] // prepared[rows[0]].numel(), 1)
            yield rows[:size]
            rows = rows[size:]


def mean_frame(frames: Tensor, mask: Tensor | None) -> Tensor:
    frames = frames.to(torch.promote_types(frames.dtype, torch.float32))
    if mask is None:
        return frames.mean(1)
    return (frames * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide the progress bars and the list of unused heads that loading and saving print."""
    logging = transformers.logging
    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()
