"""Finds what would flatter a score: copies of held-out rows, and columns that give labels away."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainables.data.columns import FittedTable
from trainables.data.examples import pair_up
from trainables.data.labels import FEW_LABELS
from trainables.data.membership import is_among
from trainables.data.settings import DataSettings
from trainables.data.splits import Splits, draw
from trainables.errors import InputError, shown

Index = NDArray[Any]
_BY_CHANCE = 1e-3
"""Equal rows are copies if fewer than this many rows would be expected to equal one by chance.
The bar rises to a tenth of the fraction of test rows that repeat, since copies are then common."""
_SAMPLED_ROWS, _HASHED_CELLS = 20_000, 1 << 20


def row_hashes(inputs: NDArray[Any]) -> NDArray[Any]:
    factors = np.random.default_rng(0).integers(2**63, size=inputs.shape[1], dtype=np.uint64)
    blocks = np.array_split(inputs.view(np.uint32), inputs.size // _HASHED_CELLS + 1)
    return np.concatenate([block @ (2 * factors + 1) for block in blocks])


def _test_repeats(splits: Splits, hashes: NDArray[Any]) -> Index:
    """Return the test rows that have an equal in another split."""
    others = hashes[np.concatenate([splits.labeled, splits.unlabeled, splits.validation])]
    return splits.test[is_among(hashes[splits.test], others)]


def repeats_by_chance(table: FittedTable, hashes: NDArray[Any], splits: Splits) -> Index:
    """Return the held-out rows that have an equal elsewhere, but only have common values."""
    if all("text" in column for column in table.columns):
        return splits.test[:0]
    training = splits.training
    in_training = is_among(hashes[splits.validation], hashes[training])
    repeated = np.concatenate([_test_repeats(splits, hashes), splits.validation[in_training]])
    sample = training[:: -(-len(training) // _SAMPLED_ROWS)]
    log_expected = np.full(len(repeated), np.log(len(training)))
    for cells in table.cells if len(repeated) else ():
        seen, own = np.sort(cells[sample]), cells[repeated]
        counts = np.searchsorted(seen, own, "right") - np.searchsorted(seen, own)
        log_expected += np.log(np.maximum(counts - 1, 0.1) / len(sample))  # less the equal itself
    bar = max(_BY_CHANCE, 0.1 * np.isin(splits.test, repeated).sum() / max(len(splits.test), 1))
    return repeated[log_expected >= np.log(bar)]


def without_twins(splits: Splits, hashes: NDArray[Any], added: Index) -> Splits:
    """Take out of the pool one equal of each row that was given a label in another file."""
    twins = pair_up(hashes[np.intersect1d(added, splits.labeled)], hashes[splits.unlabeled])[1]
    return replace(splits, unlabeled=np.delete(splits.unlabeled, twins))


def copy_units(hashes: NDArray[Any], by_chance: Index) -> NDArray[Any]:
    """Return a number for each row, which it shares only with its copies."""
    common = np.flatnonzero(is_among(hashes, hashes[by_chance]))
    units = hashes.view(np.int64).copy()
    units[common] = common
    return units


def without_copies(
    splits: Splits, hashes: NDArray[Any], by_chance: Index, strata: Index, settings: DataSettings
) -> tuple[Splits, list[str]]:
    """Take copies of test rows out of the other splits, and copies of validation rows out of
    training. Hidden labels make up for those lost. Return the splits, and notes for the user."""

    def uncopied(rows: Index, held: Index) -> Index:
        return rows[~is_among(hashes[rows], hashes[np.setdiff1d(held, by_chance)])]

    test, notes = splits.test, []
    repeats = _test_repeats(splits, hashes)
    copied = np.setdiff1d(repeats, by_chance)
    if chance := len(repeats) - len(copied):
        notes.append(
            f"{chance:,} of {len(test):,} test rows equal a row of another split, as rows with "
            "such common values do by chance."
        )
    found = f"{len(copied):,} of {len(test):,} test rows have a copy in another split"
    if not len(test):
        found = "Some rows are copies of others"
    if settings.copies == "keep" or settings.format_1:
        return splits, notes + [f"{found}, which flatters the test score."] * bool(len(copied))
    validation = uncopied(splits.validation, test)
    held = np.concatenate([test, validation])
    labeled, unlabeled = uncopied(splits.labeled, held), uncopied(splits.unlabeled, held)
    pairs = (
        (splits.labeled, labeled),
        (splits.unlabeled, unlabeled),
        (splits.validation, validation),
    )
    lost = [len(before) - len(after) for before, after in pairs]
    if not any(lost):
        return splits, notes
    if len(hidden := unlabeled[strata[unlabeled] >= 0]) and lost[0]:
        more = draw(hidden, strata, lost[0], 0, np.random.default_rng([settings.seed, 3]))
        labeled, unlabeled = np.union1d(labeled, more), np.setdiff1d(unlabeled, more)
    classes, counts = np.unique(strata[splits.labeled], return_counts=True)
    is_left = np.isin(classes, strata[labeled])
    # A class of one or two labels was too rare to learn anyway, so losing it stops nothing.
    if (
        not len(validation)
        or is_left.sum() < min(len(classes), 2)
        or (counts[~is_left] >= FEW_LABELS).any()
    ):
        raise InputError(
            f"{settings.source}: {found}, and too little is left without the copies of held-out "
            "rows. Test on other data, or set data.copies to keep if they are separate examples."
        )
    notes.append(
        f"{found}. Copies of held-out rows are left out: {lost[0]:,} labelled, {lost[1]:,} "
        f"unlabelled and {lost[2]:,} validation rows."
    )
    return Splits(labeled, unlabeled, validation, test), notes


def giveaway_warnings(table: FittedTable, rows: Index, labels: NDArray[Any]) -> list[str]:
    """Name the columns whose neighbouring values nearly always have the same label."""
    rows = np.random.default_rng(0).permutation(rows)[: _SAMPLED_ROWS // 10]
    counts, names = np.unique(labels[rows], return_counts=True)[1], []
    by_chance = 1 - np.square(counts / len(rows)).sum()
    for column, cells in zip(table.columns, table.cells, strict=True):
        ordered = rows[np.argsort(cells[rows], kind="stable")]
        changes, unavoidable = np.diff(labels[ordered]) != 0, len(counts) - 1
        if "categories" in column or "text" in column:  # Their order means nothing.
            changes, unavoidable = changes[np.diff(cells[ordered]) == 0], 0
        expected = by_chance * len(changes) - unavoidable
        if expected >= 10 and changes.sum() - unavoidable <= 0.1 * expected:
            names.append(shown(column["name"]))
    if not names:
        return []
    return [
        f"The column {' and the column '.join(names[:8])} alone all but gives the label away. If "
        "that won't be known when predicting, list it under data.ignore."
    ]
