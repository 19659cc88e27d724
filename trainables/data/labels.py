"""Reads the target column as class names."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainables.data.cells import as_names
from trainables.data.settings import DataSettings
from trainables.errors import InputError, shown

MAX_CLASSES = 10_000
NO_CLASS = frozenset({"unlabeled", "unlabelled"})


def read_classes(
    cells: pa.ChunkedArray, settings: DataSettings, locate: Callable[[int], str]
) -> tuple[NDArray[Any], list[str]]:
    """Return each row's class index (-1 where it has no label) and the sorted class names."""
    encoded = as_names(cells).dictionary_encode()
    codes = encoded.indices.fill_null(-1).to_numpy()
    spellings = encoded.dictionary.to_pylist()
    if len(spellings) > MAX_CLASSES:
        raise InputError(
            f"{settings.source}: the target has {len(spellings):,} different values; the limit "
            f"is {MAX_CLASSES:,} classes. Is data.target the right column?"
        )

    def first_row(spelling: str) -> str:
        return locate(int(np.argmax(codes == spellings.index(spelling))))

    no_label = settings.no_label
    if no_label is None:
        for marker in ("NA", "None", *["-1"] * (len(spellings) > 2)):
            if marker in spellings:
                raise InputError(
                    f"{first_row(marker)}: the target {marker!r} could be a class or stand for no "
                    f"label. Set data.no_label to [{marker}] for no label, or to [] for a class."
                )
    names: dict[str, str] = {}
    by_case: dict[str, str] = {}
    for spelling in spellings:
        if spelling in (no_label or ()) or spelling.lower() in NO_CLASS:
            continue
        first = by_case.setdefault(spelling.casefold(), spelling)
        if first != spelling and settings.label_case is None:
            raise InputError(
                f"{first_row(spelling)}: the target {shown(spelling)} differs from {shown(first)} "
                "only in letter case. Set data.label_case to merge or distinct."
            )
        names[spelling] = first if settings.label_case == "merge" else spelling
    classes = sorted(set(names.values()), key=_natural_sort_key)
    numbers = {name: number for number, name in enumerate(classes)}
    lookup = [numbers[names[s]] if s in names else -1 for s in spellings]
    return np.array([*lookup, -1])[codes], classes


def _natural_sort_key(name: str) -> tuple[bool, int, str, str]:
    is_number = re.fullmatch(r"-?\d{1,18}", name) is not None
    return not is_number, int(name) if is_number else 0, name.casefold(), name


def check_classes(
    labels: NDArray[Any], classes: list[str], labeled: NDArray[Any], locate: Callable[[int], str]
) -> None:
    if len(classes) < 2:
        raise InputError(
            f"{locate(int(np.argmax(labels == 0)))}: every label is {shown(classes[0])}, like this "
            "one. Two classes are needed."
        )
    counts = np.bincount(labels[labels >= 0])
    trained = np.isin(np.arange(len(classes)), labels[labeled])
    for number in np.flatnonzero((counts < 3) | ~trained)[:1]:
        problem = (
            f"has only {counts[number]} labelled row(s), and needs 3 to be trained and scored"
            if counts[number] < 3
            else "is held out whole, so no row of it is left to train on"
        )
        raise InputError(
            f"{locate(int(np.argmax(labels == number)))}: the class {shown(classes[number])} "
            f"{problem}. Label more of it, mend its spelling or remove it."
        )
