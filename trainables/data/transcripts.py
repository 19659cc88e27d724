"""Reads the target column as the clips' transcripts."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainables.data.cells import MISSING
from trainables.data.settings import DataSettings
from trainables.data.sheet import column_key
from trainables.errors import InputError, shown

USUAL_NAMES = ("text", "transcript", "transcription", "sentence")


def looks_like_transcripts(column: str, cells: pa.ChunkedArray) -> bool:
    """Guess from the column's name, or from its texts rarely repeating as class names would."""
    texts = cells.drop_null()
    return column_key(column) in USUAL_NAMES or len(texts.unique()) > max(20, len(texts) / 2)


def read_transcripts(cells: pa.ChunkedArray, settings: DataSettings) -> NDArray[Any]:
    """Return lower-case, single-spaced transcripts, or "" if missing. "Null" counts as a word."""
    dashes = () if settings.format_1 else ("-", "–", "—", "--")
    blanks = {*MISSING, *dashes} - {"null"} | {text.lower() for text in settings.no_label or ()}
    cells = pc.replace_substring_regex(pc.utf8_normalize(cells, "NFKC"), r"\p{Cc}", " ")
    texts = (" ".join((cell or "").lower().split()) for cell in cells.to_pylist())
    return np.array(["" if text in blanks else text for text in texts], dtype=object)


def check_fit(
    texts: NDArray[Any],
    frames: NDArray[Any],
    rate: int,
    rows: NDArray[Any],
    stride: float,
    locate: Callable[[int], str],
) -> None:
    """Check that CTC has an output frame per character, plus one between repeated characters."""
    for row in rows:
        text, available = texts[row], int(np.ceil(frames[row] / stride))
        if available < 2 * len(text):
            needed = len(text) + sum(a == b for a, b in pairwise(text))
            if available < needed:
                raise InputError(
                    f"{locate(row)}: the transcript {shown(text)} is too long for its clip. It "
                    f"needs {needed} frames, and {frames[row] / rate:.2f} s gives the model "
                    f"{available}. Mend the row, or lower model.stride."
                )
