"""Transcribes with a pretrained model's own decoder, to show what it does with no training.

It may write only the characters of the user's transcripts, and marks, which are then dropped. So
Whisper spells out "seven" where it would have written "7".
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch import Tensor

from trainables.data.audio import read_samples
from trainables.data.lm_text import plain, spelled
from trainables.data.media import Item
from trainables.encoders.base import SAFELY, load_model, quiet_transformers
from trainables.encoders.sources import EncoderSource

_WINDOW_SECONDS, _MOST_TOKENS = 30, 224
_PROMPT_END = ("<|transcribe|>", "<|notimestamps|>")


class Recogniser:
    def __init__(self, source: EncoderSource, characters: str, device: torch.device) -> None:
        self._is_whisper = source.config().get("model_type") == "whisper"
        kind = transformers.AutoModelForCTC
        if self._is_whisper:
            kind = transformers.AutoModelForSpeechSeq2Seq  # type: ignore[assignment]
        with quiet_transformers():
            self._model = load_model(kind, source).to(device)
            self._processor = transformers.AutoProcessor.from_pretrained(source.path, **SAFELY)
        self._alphabet, self._tokenizer = set(characters), self._processor.tokenizer
        if self._is_whisper:
            self._barred = self._barred_tokens().to(device)

    @torch.inference_mode()
    def __call__(self, items: Sequence[Item]) -> list[NDArray[Any]]:
        """Return each clip's transcript, as the bytes of its UTF-8."""
        rate, found = self._processor.feature_extractor.sampling_rate, []
        for item in items:
            samples = read_samples(item, rate)
            windows = np.array_split(samples, -(-len(samples) // (_WINDOW_SECONDS * rate)))
            text = spelled(plain(" ".join(self._text(w, rate) for w in windows)), self._alphabet)
            found.append(np.frombuffer(text.encode(), np.uint8))
        return found

    def _text(self, samples: NDArray[Any], rate: int) -> str:
        samples = np.pad(samples, (0, rate // 10))  # Convolutions need a few frames.
        inputs = self._processor.feature_extractor(samples, sampling_rate=rate, return_tensors="pt")
        inputs = inputs[self._model.main_input_name].to(self._model.device)
        if self._is_whisper:
            return self._tokenizer.decode(self._generate(inputs), skip_special_tokens=True)
        return self._tokenizer.decode(self._model(inputs).logits[0].argmax(-1))

    def _generate(self, mels: Tensor) -> list[int]:
        """Decode greedily, in the language that Whisper detects if it knows several."""
        heard, cache = self._model.model.encoder(mels), None

        def after(tokens: list[int]) -> Tensor:
            nonlocal cache
            given = torch.tensor([tokens], device=mels.device)
            output = self._model(encoder_outputs=heard, decoder_input_ids=given, cache=cache)
            cache = output.cache
            return output.logits[0, -1]

        start, translate, *prompt = self._tokenizer.convert_tokens_to_ids(
            ["<|startoftranscript|>", "<|translate|>", *_PROMPT_END]
        )
        language = start + 1 + int(after([start])[start + 1 : translate].argmax())
        is_english_only = self._model.config.vocab_size < 51_865
        given, written = prompt[1:] if is_english_only else [language, *prompt], list[int]()
        while len(written) < _MOST_TOKENS:
            token = int(after(given).masked_fill(self._barred, -torch.inf).argmax())
            if token == self._tokenizer.eos_token_id:
                break
            written += (given := [token])
        return written

    def _barred_tokens(self) -> Tensor:
        """Mask the tokens with other letters or digits, and the special ones after the end's."""
        end = self._tokenizer.eos_token_id
        barred = torch.arange(self._model.config.vocab_size) > end
        texts = self._tokenizer.batch_decode([[token] for token in range(end)])
        letters = ({c for c in plain(text) if c.isalnum()} for text in texts)
        barred[:end] = torch.tensor([not own <= self._alphabet for own in letters])
        return barred
