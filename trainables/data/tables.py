"""Opens a file that holds a table, choosing the reader by its suffix."""

from collections import Counter

from trainables.data.delimited import read_delimited
from trainables.data.files import File
from trainables.data.headers import without_totals
from trainables.data.json_lines import read_json_lines
from trainables.data.parquet import read_parquet
from trainables.data.settings import DataSettings
from trainables.data.sheet import Sheet
from trainables.data.workbooks import read_workbook
from trainables.errors import InputError, shown

MAX_COLUMNS = 20_000
PARQUET, CSV = (".parquet", ".pq"), (".csv", ".tsv", ".txt", ".data")
JSON_LINES, WORKBOOKS = (".jsonl", ".json", ".ndjson"), (".xlsx", ".xlsm")


def read_table(name: str, file: File, settings: DataSettings, every_row: bool = False) -> Sheet:
    """Read a table. A last row of totals is dropped, unless ``every_row`` is wanted."""
    if file.suffix in PARQUET:
        return checked(read_parquet(name, [file], settings))
    if file.suffix in JSON_LINES:
        return checked(read_json_lines(name, file.read().splitlines()))
    if file.suffix not in (*CSV, *WORKBOOKS):
        raise InputError(
            f"{name}: not a kind of file that can be read. Give CSV, .xlsx, Parquet, JSON Lines, "
            ".npz or a folder."
        )
    sheet = checked((read_delimited if file.suffix in CSV else read_workbook)(name, file, settings))
    return sheet if every_row else checked(without_totals(sheet, settings.format_1))


def checked(sheet: Sheet) -> Sheet:
    names = sheet.table.column_names
    if not len(sheet):
        raise InputError(f"{sheet.name}: has no rows.")
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{sheet.name}: has {len(names):,} columns; the limit is {MAX_COLUMNS:,}.")
    for name, times in Counter(names).most_common(1):
        if times > 1:
            raise InputError(
                f"{sheet.name}: {times} columns are named {shown(name)}. The first row of a table "
                "should give each column a name of its own."
            )
    return sheet
