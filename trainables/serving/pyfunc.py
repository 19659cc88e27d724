"""Adapts an export to MLflow's ``python_function`` flavour, which takes and returns data frames."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from trainables.data.media import Item, Media
from trainables.data.sheet import Sheet
from trainables.errors import InputError
from trainables.serving.predictor import Predictor


class FrameModel:
    def __init__(self, data: Path) -> None:
        self._predictor = Predictor(data)

    def predict(self, frame: Any, params: Mapping[str, Any] | None = None) -> Any:
        kind, rows = self._predictor.card.kind, np.arange(1, len(frame) + 1)
        if not len(frame):
            raise InputError("input: has no rows.")
        if kind == "table":
            columns = {str(name): _cells(series) for name, series in frame.items()}
            sheet = Sheet("input", pa.table(columns), rows)
        else:
            media = Media(kind, [], None, lambda: map(Item, frame[kind]))
            sheet = Sheet("input", pa.table({}), rows, media=media)
        predictions = pa.concat_tables(self._predictor.predict(sheet))
        if not (params or {}).get("probabilities"):
            predictions = predictions.select(["prediction"])
        return predictions.to_pandas().set_axis(frame.index)


def _cells(series: Any) -> pa.Array:
    """Convert a series to Arrow. Objects become text, because they may mix numbers and strings."""
    if series.dtype.kind != "O":
        return pa.array(series, from_pandas=True)
    return pa.array(list(map(str, series)), pa.string(), mask=series.isna().to_numpy())
