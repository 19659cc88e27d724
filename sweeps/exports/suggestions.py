"""Asks a sweep's export which unlabelled examples to label next, and lists them."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dashboards.live import View
from sweeps.exports.stored import as_trained
from sweeps.spec.encoded import dataset_for
from sweeps.spec.frames import source_names
from sweeps.spec.preparing import Prepared
from sweeps.store.folder import Folder
from trainables.data import examples
from trainables.data.decoding import read_each
from trainables.data.files import File
from trainables.data.media import Item
from trainables.data.overlay import ROOTS
from trainables.data.raw_sources import only_rows, standalone
from trainables.data.sheet import Sheet, column_key
from trainables.data.sources import read_sheets
from trainables.errors import InputError, shown
from trainables.scoring.selection import CANDIDATES, uncertainties, worth_labeling
from trainables.serving.card import probability_names
from trainables.serving.files import data_folder
from trainables.serving.predictor import Predictor
from trainables.serving.raw_encoder import Inputs

Index = NDArray[Any]
_MOST_ROWS, _MOST_SLOW, _VALUES_AT_ONCE = 50_000, 2_000, 1 << 23
"""A larger pool is sampled. Clips, and inputs for a fine-tuned encoder, are slow."""


def suggestions(folder: Folder, count: int, view: View) -> pa.Table:
    """Return a row for each example: an empty target, the guess, the inputs and their origin."""
    if (export := data_folder(folder.path)) is None:
        raise InputError(f"{folder.path}: has no model yet. `semisweep resume` goes on with it.")
    with as_trained(folder) as prepared:
        dataset, data = prepared.dataset, prepared.spec.data
        if not len(dataset.unlabeled):
            raise InputError(f"{data.source}: has no unlabelled examples to suggest.")
        is_slow = dataset.encoding == "finetuned" or dataset.offsets is not None
        most = max(_MOST_SLOW if is_slow else _MOST_ROWS, 2 * CANDIDATES * count)
        pool = np.sort(np.random.default_rng(0).permutation(dataset.unlabeled)[:most])
        sheets = [sheet for _, sheet in read_sheets(data)]
        answers, features, uncertainty = _opinions(prepared, export, sheets, pool)
        chosen = worth_labeling(features, uncertainty, count)
        if len(chosen) < count:
            view.warn(f"There are only {len(chosen):,} different unlabelled examples.")
        rows = np.sort(pool[chosen])
        columns = dataset.preprocessing.get("columns", ())
        commas = {column["name"] for column in columns if column.get("decimal") == ","}
        inputs = _cells(sheets, rows, commas)
        group = data.group and sheets[0].match_column(data.group)
        if group and inputs[group].null_count:
            view.warn(f"Fill in {shown(group)} too where it is empty, as a label needs its group.")
        if sheets[0].media:
            inputs = pa.table(
                {"file": _files(sheets, rows)} | ({group: inputs[group]} if group else {})
            )
        found = examples.origins(sheets, rows).take(np.searchsorted(rows, pool[chosen]))
        inputs, answers = inputs.take(np.searchsorted(rows, pool[chosen])), answers.take(chosen)
    target = dataset.reading.target
    given = {n: inputs[n] for n in inputs.column_names if column_key(n) != column_key(target)}
    taken = {column_key(name) for name in (target, *given)}

    def ours(**columns: Any) -> dict[str, Any]:
        return {f"semisweep_{n}" if n in taken else n: cells for n, cells in columns.items()}

    confidence = answers["confidence"].to_numpy().astype(float).round(3)
    place = {"row": found["row"]} if found["row"].null_count < len(found) else {}
    return pa.table(
        {target: pa.nulls(len(chosen), pa.string())}
        | ours(guess=answers["prediction"], confidence=confidence)
        | given
        | ours(source=pa.array(source_names(data)).take(found["sheet"]), **place),
        metadata={"delimiter": sheets[0].delimiter or ","},
    )


def _opinions(
    prepared: Prepared, export: Path, sheets: Sequence[Sheet], pool: Index
) -> tuple[pa.Table, NDArray[Any], NDArray[Any]]:
    """Return the export's answers, features by which examples are alike, and its uncertainty."""
    is_finetuned = prepared.dataset.encoding == "finetuned"
    predictor = Predictor(export, with_encoder=is_finetuned)
    chunks: Iterator[Inputs]
    if is_finetuned:
        encoder = predictor.row_encoder()
        chunks = (c for each in only_rows(sheets, pool) for c in predictor.inputs(each, encoder))
    else:
        chunks = _stored_inputs(prepared, predictor, pool)
    tables, rows = [], []
    for inputs, offsets in chunks:
        tables.append(predictor.run(inputs, offsets, confidence=True))
        rows += [inputs] * (inputs.ndim == 2 and offsets is None)
    answers, classes = pa.concat_tables(tables), predictor.card.classes
    if predictor.card.transcribe:
        texts = answers["prediction"].to_pylist()
        counts = np.array([[text.count(letter) for letter in classes] for text in texts], "f4")
        shares = counts / counts.sum(1, keepdims=True).clip(1)
        # Clips with the same guess are still different clips.
        features = np.hstack([np.sqrt(shares), answers["confidence"].to_numpy()[:, None]])
        return answers, features, 1 - answers["confidence"].to_numpy()
    probabilities = np.stack([answers[n].to_numpy() for n in probability_names(classes)], 1)
    guessed = probabilities[
        np.arange(len(pool)), pc.index_in(answers["prediction"], pa.array(classes))
    ]
    features = np.concatenate(rows) if rows else np.sqrt(probabilities)
    return answers.append_column("confidence", [guessed]), features, uncertainties(probabilities)


def _stored_inputs(prepared: Prepared, predictor: Predictor, pool: Index) -> Iterator[Inputs]:
    """Yield the inputs that the sweep has decoded or encoded already."""
    dataset = dataset_for(prepared, predictor.card.model)
    rows = np.searchsorted(prepared.dataset.used_rows(), pool) if prepared.encoders else pool
    ends = dataset.offsets
    size = np.prod(dataset.input_shape) * (len(rows) if ends is None else np.diff(ends)[rows].sum())
    for part in np.array_split(rows, min(size // _VALUES_AT_ONCE + 1, len(rows))):
        if ends is None:
            yield dataset.inputs[part], None
        else:
            frames = np.concatenate([np.arange(*ends[row : row + 2]) for row in part])
            yield dataset.inputs[frames], np.cumsum([0, *(ends[part + 1] - ends[part])])


def _cells(sheets: Sequence[Sheet], rows: Index, commas: Collection[str]) -> pa.Table:
    """Return the rows' cells under the source's names. Sheets whose types differ give text."""
    found = {}
    for name in sheets[0].table.column_names:
        parts = [_column(*each, name, name in commas) for each in examples.in_sheets(sheets, rows)]
        kinds = {part.type for part in parts} - {pa.null()}
        if not any(map(pa.types.is_nested, kinds)):
            kind = kinds.pop() if len(kinds) == 1 else pa.string()
            found[name] = pa.concat_tables(pa.table([p.cast(kind)], [name]) for p in parts)[name]
    return pa.table(found)


def _column(sheet: Sheet, rows: Index, name: str, has_commas: bool) -> Any:
    """Return cells that will be read back from a CSV as the same values."""
    if (own := sheet.match_column(name)) is None:
        return pa.nulls(len(rows))
    cells = sheet.table[own].take(rows)
    if pa.types.is_floating(cells.type):
        cells = cells.cast(pa.float64())
    if has_commas and not sheet.is_text(own):
        return pc.replace_substring(cells.cast(pa.string()), ".", ",")
    return cells


def _files(sheets: Sequence[Sheet], rows: Index) -> pa.Array:
    """Return each example's path or, unless all are whole files of the user's, its content."""
    chosen = only_rows(sheets, rows)
    items = [item for sheet in chosen for item in read_each(sheet, lambda item: item)]
    if all(map(_is_users_file, items)):
        return pa.array([item.content.path for item in items])
    return pa.array([_content(item) for sheet in chosen for item in read_each(sheet, standalone)])


def _is_users_file(item: Item) -> bool:
    if not isinstance(file := item.content, File) or item.is_segment:
        return False
    is_copy = any(Path(file.path).is_relative_to(root) for root in ROOTS)
    return file.filesystem.type_name == "local" and not is_copy


def _content(item: Item) -> bytes:
    if not isinstance(item.content, np.ndarray):
        return item.content
    from PIL import Image

    from trainables.data.images import as_png

    return as_png(Image.fromarray(item.content))
