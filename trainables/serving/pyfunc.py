"""Adapts an export to MLflow's ``python_function`` flavour, which takes and returns data frames."""

import math
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from trainables.data.features import Column
from trainables.data.media import Item, Media
from trainables.data.sheet import Sheet
from trainables.errors import InputError, shown
from trainables.serving.predictor import Predictor


class FrameModel:
    def __init__(self, data: Path) -> None:
        self._predictor = Predictor(data)

    def predict(self, frame: Any, params: Mapping[str, Any] | None = None) -> Any:
        kind, rows = self._predictor.card.kind, np.arange(1, len(frame) + 1)
        if not len(frame):
            raise InputError("input: has no rows.")
        if kind == "table" or kind == "text":
            stored = self._predictor.card.preprocessing
            known = {} if stored.get("format_1") else {c["name"]: c for c in stored["columns"]}
            columns = {str(name): _cells(frame[name], known.get(name)) for name in frame}
            sheet = Sheet("input", pa.table(columns), rows)
        else:
            media = Media(kind, [], None, lambda: map(Item, frame[kind]))
            sheet = Sheet("input", pa.table({}), rows, media=media)
        encoder = self._predictor.row_encoder()
        predictions = pa.concat_tables(self._predictor.predict(sheet, encoder))
        encoder.warn_of_unseen()
        if not (params or {}).get("probabilities"):
            predictions = predictions.select(["prediction"])
        return predictions.to_pandas().set_axis(frame.index)


def _cells(series: Any, column: Column | None) -> pa.Array:
    """Convert a series to Arrow. Objects become text, because they may mix numbers and strings."""
    missing = series.isna().to_numpy()
    if column is not None:
        series = series.infer_objects()
        if (lost := {"na", "none"} & set(column.get("categories", ()))) and missing.any():
            raise InputError(
                f"input, row {missing.argmax() + 1}: column {shown(column['name'])} is missing, "
                f"which is also how pandas reads its category {shown(lost.pop())}. Read the file "
                "with keep_default_na=False, or send JSON, with empty text for an empty cell."
            )
    if series.dtype.kind != "O":
        return pa.array(series, from_pandas=True)
    texts = map(_without_mark if column and "decimal" in column else str, series)
    return pa.array(list(texts), pa.string(), mask=missing)


def _without_mark(cell: Any) -> str:
    """Write 2.125 as ``2125e-3``, which reads the same under either decimal mark."""
    if not isinstance(cell, float) or not math.isfinite(cell):
        return str(cell)
    sign, digits, exponent = Decimal(str(cell)).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"
