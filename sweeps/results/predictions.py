"""Builds ``predictions.parquet``, which has the export's answer for each held-out example."""

import io
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
from numpy.typing import NDArray
from pydantic import BaseModel

from sweeps.results.scored import Scored
from sweeps.spec.frames import source_names
from sweeps.spec.preparing import Prepared
from sweeps.store.folder import Folder
from trainables.data.dataset import Dataset, Split
from trainables.data.examples import INPUT_ROLES
from trainables.data.media import Item
from trainables.errors import InputError
from trainables.scoring.metrics import positive_class
from trainables.serving.card import probability_names

SHOWN_MISTAKES, _THUMBNAIL_SIDE = 12, 128
SPLIT_KEYS = {"test", "seed", "group"}
"""These keys of ``data`` say which test rows are wanted."""


class About(BaseModel):
    """The file's metadata, which lets another sweep find these examples and score them."""

    id: str
    classes: tuple[str, ...]
    """This is empty for transcripts."""
    positive: str | None
    inputs: dict[str, str]
    """A table's examples are known by these columns, read in these roles."""
    split: dict[str, Any]


@dataclass(frozen=True)
class Predictions:
    table: pa.Table
    about: About

    @classmethod
    def read(cls, content: bytes) -> Self:
        table = pyarrow.parquet.ParquetFile(pa.BufferReader(content)).read()
        return cls(table, About.model_validate_json(table.schema.metadata[b"semisweep"]))

    @classmethod
    def of(cls, folder: Folder) -> Self | None:
        return cls.read(folder.predictions.read_bytes()) if folder.predictions.exists() else None

    def to_bytes(self) -> bytes:
        table = self.table.replace_schema_metadata({"semisweep": self.about.model_dump_json()})
        pyarrow.parquet.write_table(table, content := io.BytesIO())
        return content.getvalue()

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self.table[column].to_numpy()

    def take(self, places: NDArray[Any]) -> Self:
        return replace(self, table=self.table.take(places))

    def part(self, test: bool) -> Self:
        """Return the test examples, or else those that chose the export."""
        return self.take(np.flatnonzero((self["split"] == "test") == test))

    def scored(self) -> Self:
        """Return the examples that the summary's metrics come from."""
        return self.part(test="test" in self["split"])

    def codes(self, column: str, classes: tuple[str, ...]) -> NDArray[Any]:
        return pc.index_in(self.table[column], pa.array(classes)).to_numpy()

    def confident_mistakes(self) -> NDArray[Any]:
        wrong = np.flatnonzero(self["label"] != self["prediction"])
        return wrong[np.argsort(-self["confidence"][wrong], kind="stable")][:SHOWN_MISTAKES]


def predictions_of(best: Scored, prepared: Prepared) -> Predictions | None:
    dataset, spec = prepared.dataset, prepared.spec
    positive = positive_class(dataset)
    classes = () if dataset.transcribe else dataset.classes
    parts = [(split, {"label": split.labels, "prediction": t}) for t, split in best.transcripts]
    parts += [(split, _of_classes(*answers, split, classes)) for answers, split in best.answers]
    if not parts:
        return None
    names = "out-of-fold" if best.members[0].is_out_of_fold else "validation", "test"
    tables = [_rows(name, *part, prepared) for name, part in zip(names, parts, strict=False)]
    about = About(
        id=str(spec.id),
        classes=classes,
        positive=None if positive is None else classes[positive],
        inputs={c.name: c.role for c in dataset.reading.columns if c.role in INPUT_ROLES},
        split=spec.data.model_dump(include=SPLIT_KEYS),
    )
    found = Predictions(pa.concat_tables(tables), about)
    return _with_thumbnails(found, dataset) if dataset.kind == "image" else found


def _of_classes(
    outputs: NDArray[Any], predicted: NDArray[Any], split: Split, classes: tuple[str, ...]
) -> dict[str, Any]:
    names, probabilities = pa.array(classes), np.exp(outputs).astype(np.float32)
    return {
        "label": names.take(split.labels),
        "prediction": names.take(predicted),
        "confidence": probabilities[np.arange(len(predicted)), predicted],
        **dict(zip(probability_names(classes), probabilities.T, strict=True)),
    }


def _rows(name: str, split: Split, answers: dict[str, Any], prepared: Prepared) -> pa.Table:
    dataset = prepared.dataset
    # An encoded data set numbers only the rows that it uses.
    rows = dataset.used_rows()[split.rows] if prepared.encoders else split.rows
    examples = dataset.examples.take(np.searchsorted(dataset.examples["index"].to_numpy(), rows))
    shown, keys = ("row", "file", "input"), ("example", "index")
    return pa.table(
        {"split": pa.repeat(name, len(rows))}
        | {"source": pa.array(source_names(prepared.spec.data)).take(examples["sheet"])}
        | {column: examples[column] for column in shown}
        | answers
        | {column: examples[column] for column in keys}
        | ({} if split.groups is None else {"group": split.groups})
    )


def _with_thumbnails(found: Predictions, dataset: Dataset) -> Predictions:
    """Add the images that the report shows, since it is drawn without the data."""
    from trainables.data.images import thumbnail

    scored, images = found.scored(), {}
    rows = np.sort(scored["index"][scored.confident_mistakes()])
    with suppress(InputError, OSError, ValueError):  # The files may have been moved since.
        if dataset.raw:
            items = dataset.raw.read(rows)
        else:
            items = (Item(each.transpose(1, 2, 0).squeeze()) for each in dataset.inputs[rows])
        for row, item in zip(rows, items, strict=True):
            images[row] = thumbnail(item, dataset.preprocessing, _THUMBNAIL_SIDE)
    column = pa.array([images.get(row) for row in found["index"]], pa.binary())
    return replace(found, table=found.table.append_column("image", column))
