"""Defines the model's metadata, which an export stores in ``model/data/model.json``."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel

from trainables.data.dataset import Kind
from trainables.data.reading import Reading
from trainables.errors import InputError
from trainables.scoring.blend import Blend
from trainables.simple import SIMPLE_MODELS

FORMAT_VERSION = 4
"""This versions sweep folders and exports. Raising it needs a migration and a stored example."""


class ModelCard(BaseModel):
    format_version: int = FORMAT_VERSION
    kind: Kind
    transcribe: bool
    classes: tuple[str, ...]
    input_shape: tuple[int, ...]
    preprocessing: dict[str, Any]
    model: dict[str, Any]
    precision: Literal["float32", "float64", "bfloat16"]
    reading: Reading = Reading()
    decoder: Literal["beam", "greedy"] = "greedy"
    """A beam decoder's counts are in ``bigrams.json``, beside this file."""
    blend: Blend | None = None
    """Without this, the one network's outputs are the answers. A member that is a network has its
    own ``model``, and its ``precision`` in ``params``, where those differ from the card's."""

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            plain = json.loads(path.read_bytes())
            if (version := plain["format_version"]) == 1:
                plain["preprocessing"]["format_1"] = True
            if version <= FORMAT_VERSION:
                return cls.model_validate(plain)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path}: is damaged: {error}") from None
        raise InputError(f"{path}: has format {version}, from a newer release. Upgrade semisweep.")

    @property
    def takes_rows(self) -> bool:
        return self.kind in ("table", "text")

    @property
    def has_encoder(self) -> bool:
        return "encoder" in self.model and "factory" not in self.model

    def weights_prefix(self, member: str) -> str:
        """A lone network's weights are a plain ``state_dict``. Others begin with their name."""
        is_alone = self.blend is None or len(self.blend.members) == 1
        return "" if is_alone and member not in SIMPLE_MODELS else f"{member}/"

    def input_names(self) -> list[str]:
        if self.takes_rows:
            return [column["name"] for column in self.preprocessing["columns"]]
        return [self.kind]


def probability_names(classes: Sequence[str]) -> list[str]:
    return [f"probability_{name}" for name in classes]
