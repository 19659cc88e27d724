"""Reads the target column as class names."""

import json
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainables.data.cells import as_names, as_number, is_number
from trainables.data.settings import DataSettings
from trainables.errors import InputError, shown

MAX_CLASSES = 10_000
NO_CLASS = frozenset({"unlabeled", "unlabelled"})
_MARKER = re.compile(
    r"na|none|nan|null|nil|#?n/a|<na>|n\.a\.|[-–—_.?]+|missing|unknown|tbd|todo|unsup"
    r"|(no|not|un)[ _-]?label+(s|ed)?([ _-].*)?",
    re.IGNORECASE,
)
_SAME_VALUE = {"true": "1", "false": "0"}
FEW_LABELS = 3
"""A class with fewer labels than this is too rare to learn or to score."""
_MANY = 20


@dataclass(frozen=True)
class Classes:
    labels: NDArray[Any]
    """This holds each row's class index, or -1 where it has no label."""
    names: list[str]
    no_label: list[str]
    warnings: list[str]


def read_classes(
    cells: pa.ChunkedArray, settings: DataSettings, locate: Callable[[int], str]
) -> Classes:
    """Read the classes as they were typed, refusing whatever could mean two things."""
    encoded = (as_names(cells, True) if settings.format_1 else _trimmed(cells)).dictionary_encode()
    codes, spellings = encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary.to_pylist()

    def first_row(spelling: str) -> str:
        alike = (
            [spelling] if spelling in spellings else [s for s in spellings if as_number(s) == -1]
        )
        return locate(int(np.argmax(codes == spellings.index(alike[0]))))

    if not settings.format_1:
        counts = np.bincount(codes[codes >= 0], minlength=len(spellings))
        _refuse_other_tasks(dict(zip(spellings, counts, strict=True)), settings, first_row)
    absent = [spelling for spelling in spellings if _is_listed(spelling, settings)]
    present = [spelling for spelling in spellings if spelling not in absent]
    if settings.no_label != () and all(as_number(s) is not None for s in present if s != "nan"):
        absent += ["nan"] * ("nan" in present)  # as NumPy writes a gap among numbers
        present = [spelling for spelling in present if spelling != "nan"]
    markers = [] if settings.format_1 else _markers(present)
    if markers and settings.no_label is None:
        raise InputError(
            f"{first_row(markers[0])}: the target {' or '.join(map(shown, markers[:8]))} could be "
            f"a class or stand for no label. Set data.no_label to {json.dumps(markers[:8])} for "
            "no label, or to [] for a class."
        )
    warnings = [
        f"The target {shown(marker)} is a class, since data.no_label doesn't list it."
        for marker in (markers[:8] if settings.no_label else [])
    ]
    names: dict[str, str] = {}
    by_case: dict[str, str] = {}
    for spelling, name in _class_names(present, settings.format_1).items():
        folded = name.casefold()
        first = by_case.setdefault(
            folded if settings.format_1 else _SAME_VALUE.get(folded, folded), name
        )
        if first != name and settings.label_case is None:
            how = "letter case" if first.casefold() == folded else "spelling, it seems"
            raise InputError(
                f"{first_row(spelling)}: the target {shown(spelling)} differs from {shown(first)} "
                f"only in {how}. Set data.label_case to merge or distinct."
            )
        names[spelling] = first if settings.label_case == "merge" else name
    classes = sorted(set(names.values()), key=_natural_sort_key)
    numbers = {name: number for number, name in enumerate(classes)}
    lookup = [numbers[names[s]] if s in names else -1 for s in spellings]
    return Classes(np.array([*lookup, -1])[codes], classes, absent, warnings)


def _trimmed(cells: pa.ChunkedArray) -> pa.Array:
    text = pc.utf8_trim_whitespace(pc.utf8_normalize(cells, "NFKC")).combine_chunks()
    return pc.if_else(pc.equal(text, ""), None, text)


def _is_listed(spelling: str, settings: DataSettings) -> bool:
    listed, value = settings.no_label or (), as_number(spelling)
    by_value = value is not None and value in map(as_number, listed)
    return by_value or spelling in listed or spelling.lower() in NO_CLASS


def _markers(spellings: list[str]) -> list[str]:
    """Return those that often stand for no label. Beside one other class, -1 doesn't."""
    is_binary = len({_whole(spelling) or spelling for spelling in spellings}) <= 2
    has_minus_one = not is_binary and -1 in map(as_number, spellings)
    return [s for s in spellings if _MARKER.fullmatch(s)] + ["-1"] * has_minus_one


def _whole(spelling: str) -> str | None:
    """Return 3 for ``3``, and for the ``3.0`` or ``3.000000e+00`` of pandas and NumPy."""
    if match := re.fullmatch(r"(-?\d+)([.,](0|00|0{4,}))?", spelling):
        return match[1]
    value = as_number(spelling) if re.fullmatch(r"-?\d\.\d+e\+\d\d", spelling) else None
    return f"{value:.0f}" if value is not None and value.is_integer() else None


def _class_names(spellings: list[str], format_1: bool) -> dict[str, str]:
    """Spellings of one whole number are one class, which is as typed if others aren't whole."""
    wholes = {} if format_1 else {s: whole for s in spellings if (whole := _whole(s))}
    if len(wholes) == len(spellings):
        return wholes
    first: dict[str, str] = {}
    return {s: first.setdefault(wholes[s], s) if s in wholes else s for s in spellings}


def _refuse_other_tasks(
    counts: Mapping[str, int], settings: DataSettings, first_row: Callable[[str], str]
) -> None:
    """Refuse quantities, free text and tags, none of which are classes."""
    numbers = [spelling for spelling in counts if is_number(spelling)]
    is_quantity = len(numbers) > max(_MANY, 0.9 * len(counts))
    seldom_repeats = sum(count < FEW_LABELS for count in counts.values()) > max(
        _MANY, len(counts) / 2
    )
    has_fractions = sum(not _whole(spelling) for spelling in numbers) > len(numbers) / 2
    found = f"{settings.source}: the target has {len(counts):,} different"
    if is_quantity and (seldom_repeats or (has_fractions and not settings.task)):
        raise InputError(
            f"{found} numbers, so it is a continuous quantity. semisweep learns classes and "
            "transcripts, and can't do regression. Cut it into bands or, if these are classes, set "
            "data.task to classify and give each 3 rows."
        )
    if seldom_repeats or len(counts) > MAX_CLASSES:
        raise InputError(
            f"{found} values. Most classes need 3 rows, and the limit is {MAX_CLASSES:,} classes. "
            "Is data.target the right column?"
        )
    tags = {
        spelling: {tag.strip(" '\"") for tag in re.split("[|;,]", spelling.strip("[]"))} - {""}
        for spelling in counts
        if not settings.task and not is_number(spelling)
    }
    uses = Counter(tag for own in tags.values() for tag in own)
    for spelling, own in tags.items():
        recurring = sum(uses[tag] > 1 for tag in own)
        if len(own) > 1 and (recurring == len(own) or (recurring and "," not in spelling)):
            raise InputError(
                f"{first_row(spelling)}: the target {shown(spelling)} is a list of tags. semisweep "
                "gives each example one class, and can't do multi-label classification. Set "
                "data.task to classify to make each combination a class."
            )


def _natural_sort_key(name: str) -> tuple[bool, int, str, str]:
    is_number = re.fullmatch(r"-?\d{1,18}", name) is not None
    return not is_number, int(name) if is_number else 0, name.casefold(), name


def check_classes(
    labels: NDArray[Any], classes: list[str], labeled: NDArray[Any], locate: Callable[[int], str]
) -> list[str]:
    """Refuse classes that can't be learned, and return a warning of those with very few labels."""

    def first_row(number: int) -> str:
        return locate(int(np.argmax(labels == number)))

    if len(classes) < 2:
        raise InputError(
            f"{first_row(0)}: every label is {shown(classes[0])}, like this one. Two classes are "
            "needed."
        )
    counts = np.bincount(labels[labels >= 0])
    trained = np.isin(np.arange(len(classes)), labels[labeled])
    for number in np.flatnonzero(~trained & ((counts >= FEW_LABELS) | (trained.sum() < 2)))[:1]:
        raise InputError(
            f"{first_row(number)}: the class {shown(classes[number])} is held out whole, so no row "
            "of it is left to train on. Label more of it, mend its spelling or remove it."
        )
    if not len(rare := np.flatnonzero(counts < FEW_LABELS)):
        return []
    named = ", ".join(f"{shown(classes[number])} ({first_row(number)})" for number in rare[:8])
    return [
        f"{len(rare):,} class(es) have only one or two labels, too few to learn or to score: "
        f"{named}. Label more of them, or mend their spelling."
    ]
