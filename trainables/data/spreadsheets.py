"""Writes tables as CSV or Parquet. In CSV, text that looks like a formula stays text."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from trainables.atomic import atomic_write
from trainables.errors import InputError, shown

_FORMULA = r"(?s)^'*[=+\-@\t\r]."
_NUMBER = r"^[-+]?[\d.,]+([eE][-+]?\d+)?%?$"


def require_table_name(out: Path) -> Path:
    if out.suffix.lower() not in (".csv", ".parquet") or out.is_dir():
        raise InputError(f"--out: should be a .csv or .parquet file; found {shown(str(out))}")
    return out


def write_tables(tables: Iterable[pa.Table], out: Path) -> None:
    """Write the tables to ``out`` as one, replacing it only once the last has come."""
    is_csv, writer = out.suffix.lower() == ".csv", None
    out.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(out, one_writer=False) as partial, ExitStack() as stack:
        for table in map(spreadsheet_safe, tables) if is_csv else tables:
            if writer is None and is_csv:
                writer = stack.enter_context(pyarrow.csv.CSVWriter(partial, table.schema))
            elif writer is None:
                texts = [f.name for f in table.schema if not pa.types.is_floating(f.type)]
                writer = stack.enter_context(
                    pyarrow.parquet.ParquetWriter(partial, table.schema, use_dictionary=texts)
                )
            writer.write_table(table)


def spreadsheet_safe(table: pa.Table) -> pa.Table:
    """Put an apostrophe before any text that a spreadsheet would run as a formula."""

    def safe(cells: Any) -> Any:
        is_formula = pc.match_substring_regex(cells, _FORMULA)
        if not pc.any(is_formula).as_py():
            return cells
        is_formula = pc.and_not(is_formula, pc.match_substring_regex(cells, _NUMBER))
        return pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)

    return _with_texts(table, safe)


def without_apostrophes(table: pa.Table) -> pa.Table:
    """Undo `spreadsheet_safe`."""
    pattern = _FORMULA.replace("^", "^'(") + ")"
    return _with_texts(table, lambda cells: pc.replace_substring_regex(cells, pattern, r"\1"))


def _with_texts(table: pa.Table, change: Callable[[Any], Any]) -> pa.Table:
    def changed(cells: Any) -> Any:
        kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
        is_text = kind in (pa.string(), pa.large_string())
        return change(cells.cast(pa.string())) if is_text else cells

    names = changed(pa.array(table.column_names)).to_pylist()
    return pa.table([changed(cells) for cells in table.columns], names)
