"""Lets a warm start keep the earlier sweep's test rows, so that the two can be compared."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sweeps.results.pairing import same_examples
from sweeps.results.predictions import SPLIT_KEYS, Predictions
from sweeps.spec.preparing import open_cache
from sweeps.spec.schema import Spec
from sweeps.store.remote_storage import locate
from trainables.data import examples
from trainables.data.columns import fit_table
from trainables.data.load import Outline, read_outline
from trainables.data.settings import DataSettings
from trainables.data.splits import pack_rows
from trainables.errors import InputError

Warn = Callable[[str], None]
_NOT_KEPT = "search.warm_start: its test rows are not kept, and no change is reported, as {}."


def earlier_test(spec: Spec, warn: Warn) -> Predictions | None:
    """Return the test predictions of the warm start, if it is a sweep and not an export."""
    with suppress(InputError):
        if spec.search.warm_start:
            if found := Predictions.of(locate(spec.search.warm_start)):
                return found.part(test=True) or None
            warn(_NOT_KEPT.format("it has stored no predictions. `semisweep resume` makes them"))
    return None


def keep_test_rows(
    spec: Spec, earlier: Predictions | None, warn: Warn
) -> tuple[Spec, Predictions | None]:
    """Return the spec with the earlier test rows, and their predictions by their new ``index``.

    The rows are found by content, so they may have been sorted, renamed or saved otherwise.
    """
    if earlier is None or spec.data.test == 0:
        return spec, None
    data = spec.data.model_copy(update={"test_rows": None})
    asked, is_drawn = data.model_dump(include=SPLIT_KEYS), not isinstance(data.test, str)
    if is_drawn and (changed := [k for k, v in asked.items() if v != earlier.about.split[k]]):
        warn(_NOT_KEPT.format(f"data.{changed[0]} asks for others"))
        return spec, None
    outline = read_outline(data.for_a_sweep())
    rows, source = outline.splits.test, outline.rows.of["source"]
    if is_drawn:  # Those that the seed draws come first, so that they win among equals.
        rows = np.concatenate([rows, np.setdiff1d(source[outline.strata[source] >= 0], rows)])
    labels = outline.labels[rows]
    if outline.classes:
        labels = np.array(outline.classes.names, object)[labels]
    keys = _keys(outline, data, np.sort(rows), earlier.about.inputs)[np.argsort(np.argsort(rows))]
    ours, theirs = same_examples((keys, earlier["example"]), (labels, earlier["label"]))
    found = f"{len(ours):,} of its {len(earlier):,} test examples are in this data"
    if len(ours) < len(earlier) / 2:
        warn(_NOT_KEPT.format(f"only {found}"))
        return spec, None
    if len(ours) < len(earlier):
        warn(f"search.warm_start: only {found}.")
    if is_drawn and not np.array_equal(np.sort(rows[ours]), outline.splits.test):
        data = data.model_copy(update={"test_rows": pack_rows(rows[ours], len(source))})
    table = earlier.table.take(theirs).drop_columns("index").append_column("index", [rows[ours]])
    return spec.model_copy(update={"data": data}), replace(earlier, table=table)


def _keys(
    outline: Outline, data: DataSettings, rows: NDArray[Any], inputs: dict[str, str]
) -> NDArray[Any]:
    """Return the rows' keys. A table's come from its columns as the earlier sweep read them."""
    sheets = outline.rows.sheets
    if sheets[0].kind != "table":
        return examples.media_keys(sheets, rows, open_cache())
    roles = {own: role for name, role in inputs.items() if (own := sheets[0].match_column(name))}
    as_before = {"keep": tuple(roles), "ignore": ()} | {
        key: tuple(name for name in roles if roles[name] == role)
        for key, role in (("categorical", "category"), ("text", "text"))
    }
    others = set(sheets[0].table.column_names) - roles.keys()
    try:
        table = fit_table(
            sheets, data.model_copy(update=as_before), others, outline.splits.training, True
        )
    except InputError:  # It is other data.
        return np.zeros(len(rows), np.uint64)
    return examples.table_keys(sheets, table, rows, data.group)
