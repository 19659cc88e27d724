"""``semisweep suggest`` lists the unlabelled examples that are most worth labelling."""

import io
import json
import os
import shlex
import sys
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from dashboards.live import View
from sweeps.commands.lookup import SweepName, find_sweep
from sweeps.spec.loading import read_stored
from sweeps.store.folder import Folder, is_occupied
from trainables.atomic import atomic_write
from trainables.data.media import suffix_for
from trainables.data.settings import DataSettings
from trainables.data.spreadsheets import require_table_name, spreadsheet_safe, write_tables
from trainables.errors import InputError, shown

MAX_COUNT = 5_000


def suggest(
    sweep: SweepName,
    *,
    count: int = 50,
    out: str | os.PathLike[str] | None = None,
    address: str | None = None,
    quiet: bool = True,
) -> Any:
    """Choose ``count`` examples that the export is unsure of, and that are unlike each other.

    Write them to ``out``, a new .csv or .parquet file, and return its path. Without ``out``, return
    a pandas DataFrame. Once its first column is filled in, either serves as ``data.more_labels``.
    """
    if not 1 <= count <= MAX_COUNT:
        raise InputError(f"--count: should be from 1 to {MAX_COUNT:,}; found {shown(count)}")
    target = require_table_name(Path(out).expanduser().absolute()) if out else None
    if target and target.exists():
        raise InputError(f"--out: {target} exists, and may hold labels. Choose a new file.")
    if isinstance(found := find_sweep(sweep, address), Folder):
        from sweeps.exports.suggestions import suggestions

        spec = read_stored(found.spec)
        _refuse_within_data(target, spec.data)
        table = suggestions(found, count, View())
    else:
        with found.run_command({"action": "suggest", "count": count}, View()) as answer:
            spec = read_stored(answer / "spec.yaml")
            _refuse_within_data(target, spec.data)
            table = pyarrow.parquet.read_table(answer / "suggestions.parquet")
    if target is None:
        return table.to_pandas().astype({table.column_names[0]: object})
    if target.suffix.lower() == ".csv":
        _write_csv(_with_files_beside(table, target), target, spec.data)
    else:
        write_tables([table], target)
    if not quiet:
        files = json.dumps([*spec.data.more_labels, str(target)], ensure_ascii=False)
        changes = (
            f"data.more_labels={files if spec.data.more_labels else target}",
            f"search.warm_start={spec.id}",
        )
        options = " ".join(f"--set {shlex.quote(change)}" for change in changes)
        print(f"Fill in its first column, then run again with\n  {options}", file=sys.stderr)
    return target


def _refuse_within_data(out: Path | None, data: DataSettings) -> None:
    for key, location in data.locations():
        if out and out.resolve().is_relative_to(Path(location).resolve()):
            raise InputError(
                f"--out: {out} would become part of data.{key}. Choose another folder."
            )


def _with_files_beside(table: pa.Table, out: Path) -> pa.Table:
    """Save images or clips that have no file of their own, so that people can open them."""
    if "file" not in table.column_names or table["file"].type != pa.binary():
        return table
    folder = out.with_name(f"{out.stem}-files")
    if is_occupied(folder):
        raise InputError(f"--out: its files go in {folder}, which holds something. Choose another.")
    folder.mkdir(parents=True, exist_ok=True)
    names = []
    for number, content in enumerate(table["file"].to_pylist(), 1):
        names.append(f"{folder.name}/{number:04}{suffix_for(content)}")
        (out.parent / names[-1]).write_bytes(content)
    return table.set_column(table.column_names.index("file"), "file", [names])


def _write_csv(table: pa.Table, out: Path, data: DataSettings) -> None:
    """Use the source's separator and encoding. UTF-8 gets the mark by which Excel knows it."""
    options = pyarrow.csv.WriteOptions(delimiter=table.schema.metadata[b"delimiter"].decode())
    pyarrow.csv.write_csv(spreadsheet_safe(table), content := io.BytesIO(), options)
    out.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(out, one_writer=False) as partial:
        partial.write_bytes(content.getvalue().decode().encode(data.codec, "replace"))
