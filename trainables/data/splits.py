"""Draws seeded, stratified splits.

The test rows are drawn first, so they stay the same when ``labeled`` or ``validation`` change.
"""

import base64
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainables.data.settings import DataSettings
from trainables.errors import InputError

Index = NDArray[Any]
_DEFAULT_FRACTION = 0.2


@dataclass(frozen=True)
class Splits:
    labeled: Index
    unlabeled: Index
    validation: Index
    test: Index

    @property
    def training(self) -> Index:
        """Return the rows that statistics and vocabularies may be fitted on."""
        return np.sort(np.concatenate([self.labeled, self.unlabeled]))


def split_rows(
    settings: DataSettings, rows_of: Mapping[str, Index], strata: Index, groups: Index | None
) -> Splits:
    """Split the rows of all files, numbered end to end.

    ``rows_of`` gives each file's rows by its key in the spec. ``strata`` is each row's class, or
    -1 where it has no label.
    """
    source = rows_of["source"]
    pool = source[strata[source] >= 0]
    total = len(pool)
    if not total:
        raise InputError(f"{settings.source}: no row has a label.")
    held: dict[str, Index] = {}
    # A refit learns from the validation groups in the end, so none of their rows is dropped.
    keeps_groups = settings.refit and not settings.format_1
    for number, name in enumerate(("test", "validation")):
        rng = np.random.default_rng([settings.seed, number])
        if name in rows_of:
            held[name] = rows_of[name][strata[rows_of[name]] >= 0]
            if not len(held[name]):
                raise InputError(f"{getattr(settings, name)}: no row has a label to score.")
            continue
        count = _count(settings, name, total)
        if getattr(settings, name) == 0:
            held[name] = pool[:0]
            continue
        if name == "test" and len(kept := _kept_test(settings, pool, len(source))):
            held[name], units = kept, np.arange(len(strata)) if groups is None else groups
            pool = pool[~np.isin(units[pool], units[kept])]
            continue
        if not 0 < count < len(pool):
            raise InputError(
                f"data.{name}: asks for {count:,} rows, but should be at least 1 and leave some "
                f"to train on. {settings.source} has {total:,} labelled rows, {len(pool):,} of "
                "them still free."
            )
        later = 1 + (name == "test" and "validation" not in rows_of)
        candidates = pool if groups is None else _whole_groups(pool, groups, count, later, rng)
        if name == "validation" and groups is not None and keeps_groups and not settings.labeled:
            count = len(candidates)
        held[name] = draw(candidates, strata, count, later * (groups is None), rng)
        pool = pool[~np.isin(pool, held[name] if groups is None else candidates)]

    count = settings.labeled or len(pool)
    classes = len(np.unique(strata[pool]))
    if not classes <= count <= len(pool):
        raise InputError(
            f"data.labeled: should be from {classes:,} (one a class) to {len(pool):,} (the "
            f"labelled rows of {settings.source} that aren't held out); found {count:,}"
        )
    labeled = draw(pool, strata, count, 0, np.random.default_rng([settings.seed, 2]))
    spare = [pool[~np.isin(pool, labeled)], source[strata[source] < 0]]
    unlabeled = np.sort(np.concatenate([*spare, rows_of.get("unlabeled", source[:0])]))
    more = rows_of.get("more_labels", source[:0])
    more = more[strata[more] >= 0]
    if groups is not None:
        apart = held["test"] if keeps_groups else np.concatenate([*held.values()])
        unlabeled, more = (r[~np.isin(groups[r], groups[apart])] for r in (unlabeled, more))
    return Splits(np.concatenate([labeled, more]), unlabeled, held["validation"], held["test"])


def pack_rows(rows: Index, total: int) -> str:
    """Write some of the source's ``total`` rows as short text."""
    bits = np.packbits(np.isin(np.arange(total), rows)).tobytes()
    return f"{total}:{base64.b64encode(zlib.compress(bits, 9)).decode()}"


def _kept_test(settings: DataSettings, pool: Index, total: int) -> Index:
    """Return the rows of ``test_rows``, or none if they are those of another source."""
    stated, _, packed = (settings.test_rows or "").partition(":")
    if stated != str(total):
        return pool[:0]
    try:
        bits = zlib.decompressobj().decompress(base64.b64decode(packed), total // 8 + 1)
    except (ValueError, zlib.error):
        raise InputError("data.test_rows: is damaged. Remove it to draw new test rows.") from None
    return np.intersect1d(np.flatnonzero(np.unpackbits(np.frombuffer(bits, np.uint8))), pool)


def _count(settings: DataSettings, name: str, total: int) -> int:
    size = getattr(settings, name)
    if size is None:
        return min(round(_DEFAULT_FRACTION * total), 2 * (settings.labeled or total))
    return size if isinstance(size, int) else round(float(size) * total)


def draw(pool: Index, strata: Index, count: int, spare: int, rng: np.random.Generator) -> Index:
    """Draw ``count`` rows in the classes' proportions, taking one of each class before two of any.

    The last ``spare`` rows of each class are taken only when nothing else is left.
    """
    shuffled = rng.permutation(pool)
    by_class = shuffled[np.argsort(strata[shuffled], kind="stable")]
    _, starts, sizes = np.unique(strata[by_class], return_index=True, return_counts=True)
    rank = np.arange(len(pool)) - np.repeat(starts, sizes)
    size = np.repeat(sizes, sizes)
    priority = np.where(rank == 0, 0, (rank + 0.5) / size) + (rank >= size - spare)
    return np.sort(by_class[np.lexsort((rng.random(len(pool)), priority))[:count]])


def _whole_groups(
    pool: Index, groups: Index, count: int, spare: int, rng: np.random.Generator
) -> Index:
    """Return the rows of enough random groups to hold ``count`` rows, leaving ``spare`` groups."""
    names, sizes = np.unique(groups[pool], return_counts=True)
    if len(names) <= spare:
        raise InputError(
            f"data.group: the labelled rows fall into {len(names)} group(s), too few to give "
            "training, validation and test one each."
        )
    order = rng.permutation(len(names))
    needed = min(np.searchsorted(np.cumsum(sizes[order]), count) + 1, len(names) - spare)
    return pool[np.isin(groups[pool], names[order[:needed]])]
