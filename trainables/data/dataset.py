"""Defines a data set as training sees it: encoded inputs, and the rows of each split."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from trainables.data.mapped import MappedArray
from trainables.data.raw import RawInputs
from trainables.data.reading import Reading
from trainables.speech.language_model import Bigrams, count_bigrams

Kind = Literal["table", "text", "image", "audio"]
Profile = Literal["table", "image", "audio", "features", "frames", "finetuned"]


def column_width(column: Mapping[str, Any]) -> int:
    """Return the number of features that a table's column is encoded as, with no encoder."""
    if "text" in column:
        return 0
    if "categories" not in column:
        return 1 + column["flag_missing"] + 2 * len(column.get("periods", ()))
    one_hot, base = category_layout(column)
    return one_hot + 2 * base


def category_layout(column: Mapping[str, Any]) -> tuple[int, int]:
    """Return how many categories are one-hot, and the base in which the rest are two digits."""
    count = len(column["categories"])
    one_hot = min(column.get("one_hot", count), count)
    return one_hot, math.ceil(math.sqrt(count - one_hot))


@dataclass(frozen=True)
class Split:
    """A split holds row indices ``[N]``, their class indices or transcripts, and any groups."""

    rows: NDArray[Any]
    labels: NDArray[Any]
    groups: NDArray[Any] | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: NDArray[Any] | slice) -> "Split":
        groups = None if self.groups is None else self.groups[index]
        return Split(self.rows[index], self.labels[index], groups)


@dataclass(frozen=True)
class Encoded:
    """This describes inputs that have been through a pretrained encoder."""

    source: Any
    """This is the encoder's `EncoderSource`."""
    projection: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """These arrays turn the encoder's features into the network's inputs."""
    neighbours: NDArray[Any] | None = None
    """This holds ``[rows, K]`` the nearest training rows to each training row."""


@dataclass(frozen=True)
class Dataset:
    """The unlabelled pool holds only row indices, so hidden labels can't leak into training."""

    kind: Kind
    inputs: NDArray[Any] | MappedArray
    input_shape: tuple[int, ...]
    """This is the shape of a table row, an image ``(C, H, W)`` or one frame of a clip."""
    labeled: Split
    unlabeled: NDArray[Any]
    validation: Split
    test: Split
    classes: tuple[str, ...]
    """These are the class names, or the characters of the labelled transcripts."""
    preprocessing: Mapping[str, Any]
    """These JSON values say how to turn a raw input into the model's input."""
    fingerprint: str
    notes: tuple[str, ...] = ()
    """These tell the user what was decided or noticed while reading the data."""
    offsets: NDArray[Any] | None = None
    """For audio, clip ``r`` consists of ``inputs[offsets[r] : offsets[r + 1]]``."""
    transcribe: bool = False
    warnings: tuple[str, ...] = ()
    """These name what may make the results mislead."""
    reading: Reading = field(default_factory=Reading)
    encoding: Literal["frozen", "finetuned"] | None = None
    """This says whether the inputs go through a pretrained encoder, and whether it is trained."""
    raw: RawInputs | None = None
    """Until they are encoded, this holds the encoder's inputs, and `inputs` only a table's rest."""
    encoded: Encoded | None = None
    refit: bool = False
    """If true, `labeled` includes `validation`. `trainables.data.folds` keeps the two apart."""
    units: NDArray[Any] | None = None
    """This holds a number for each row, which its group or its copies share."""
    lm_text: Bigrams | None = None
    """These are the bigrams of any further text. If this is None, decoding is greedy."""
    examples: Any = None
    """This Arrow table says which example each row that may be held out is. Training has no use
    for it."""
    decoded_bytes: int = 0
    """The decoded images or clips take this much of the cache, even if an encoder reads others."""
    inputs_file: Path | None = None
    """A cached table's `inputs` are mapped from this file."""

    @property
    def profile(self) -> Profile:
        """Return what the trained network is given, which decides the default search spaces."""
        if self.encoding == "finetuned":
            return "finetuned"
        if self.kind == "table":
            return "table"
        if self.encoding and self.transcribe:
            return "frames"
        return "features" if self.encoding or self.kind == "text" else self.kind

    def held_out(self) -> dict[str, Split]:
        """Return the splits that have rows, and that training doesn't learn from."""
        splits = {} if self.refit else {"validation": self.validation}
        return splits | ({"test": self.test} if len(self.test) else {})

    def bigrams(self) -> Bigrams | None:
        """Return what the decoder knows, which is no transcript but those that train the model."""
        if self.lm_text is None:
            return None
        return count_bigrams(self.labeled.labels) + Counter(self.lm_text)

    def used_rows(self) -> NDArray[Any]:
        scored = (split.rows for split in (self.labeled, self.validation, self.test))
        return np.unique(np.concatenate([self.unlabeled, *scored]))

    def typical_frames(self) -> int:
        """Return the median length of the labelled clips, which are already sorted by length."""
        assert self.offsets is not None
        row = self.labeled.rows[len(self.labeled) // 2]
        return int(np.diff(self.offsets[row : row + 2])[0])

    def describe(self) -> str:
        shape = self.input_shape
        inputs = f"rows of {shape[0]:,} features"
        if self.encoding:
            others = f"rows of {shape[0]:,} features and text"
            inputs = {"image": "images", "audio": "clips", "text": "texts"}.get(self.kind, others)
        elif self.kind == "image":
            inputs = f"{shape[2]}x{shape[1]} {'grey' if shape[0] == 1 else 'colour'} images"
        elif self.kind == "audio":
            inputs = f"clips at {self.preprocessing['sample_rate'] / 1000:g} kHz"
        return f"{inputs}, {len(self.classes):,} {'characters' if self.transcribe else 'classes'}"

    def sizes(self) -> dict[str, int]:
        names = ("labeled", "unlabeled", "validation", "test")
        return {name: len(getattr(self, name)) for name in names}

    @property
    def has_rows(self) -> bool:
        """Return whether a network gets rows of numbers, on which trials are cheap."""
        return self.profile in ("table", "features")
