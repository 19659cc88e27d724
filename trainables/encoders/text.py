"""Encodes text with a sentence encoder, or with a model such as BERT."""

import threading
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import torch
import transformers
from torch import Tensor

from trainables.encoders.base import SAFELY, Encoder, mean_frame
from trainables.encoders.sources import EncoderSource

MAX_TOKENS = 512
_CHARACTERS_PER_TOKEN = 32
"""Text is cut to this many characters a token first, so that a book costs no more than a page."""


class TextEncoder(Encoder):
    """Frames are the tokens' embeddings, because MixUp can blend those and not tokens."""

    def __init__(self, source: EncoderSource, form: Mapping[str, Any]) -> None:
        super().__init__(source, form)
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(source.path, **SAFELY)
        # RoBERTa and its relatives count positions from after their padding token.
        first = getattr(getattr(self.model, "embeddings", None), "padding_idx", -1) + 1
        self._max_tokens = min(
            source.config("sentence_bert_config.json").get("max_seq_length") or MAX_TOKENS,
            self._tokenizer.model_max_length,
            getattr(self.model.config, "max_position_embeddings", MAX_TOKENS) - first,
            MAX_TOKENS,
        )
        self._lock = threading.Lock()  # A tokenizer keeps each call's settings in itself.
        pooling = source.config("1_Pooling/config.json")
        self._pools_first = pooling.get("pooling_mode_cls_token") or "cls" in pooling.values()

    def prepare(self, items: Sequence[str]) -> list[Tensor]:
        texts = [text[: self._max_tokens * _CHARACTERS_PER_TOKEN] for text in items]
        # A user's own "[SEP]" is text, not a token of the model's.
        with self._lock:
            tokens = self._tokenizer(
                texts, truncation=True, max_length=self._max_tokens, split_special_tokens=True
            ).input_ids
        tokens = [each or [0] for each in tokens]
        flat = torch.tensor([*chain(*tokens)], device=self.model.device)
        return list(self.model.get_input_embeddings()(flat).split([*map(len, tokens)]))

    def pooled(self, inputs: Tensor, mask: Tensor | None) -> Tensor:
        states = self.model(inputs_embeds=inputs, attention_mask=mask).last_hidden_state
        return states[:, 0] if self._pools_first else mean_frame(states, mask)
