"""Reads JSON Lines, which has one object for each row."""

import json
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from trainables.data.sheet import Sheet
from trainables.errors import InputError, shown


class _Number(str):
    """This is a JSON number, as it was written."""


def read_json_lines(name: str, lines: Iterable[bytes], first: int = 1) -> Sheet:
    """Read JSON Lines with every cell as text, because one key may mix numbers and strings."""
    rows, numbers = [], []
    for number, line in enumerate(lines, first):
        if not line.removeprefix(b"\xef\xbb\xbf").strip():
            continue
        try:
            row = json.loads(line, parse_int=_Number, parse_float=_Number, parse_constant=_Number)
            json.dumps(row, ensure_ascii=False).encode()  # This rejects unpaired surrogates.
        except (ValueError, RecursionError) as error:
            row = getattr(error, "msg", None) or str(error)
        if not isinstance(row, dict):
            raise InputError(
                f"{name}, row {number}: each line should be one JSON object: {shown(row)}"
            )
        rows.append(row)
        numbers.append(number)
    columns = {
        key: [v if isinstance(v := row.get(key), str | None) else json.dumps(v) for row in rows]
        for key in dict.fromkeys(key for row in rows for key in row)
    }
    table = pa.table({key: pa.array(cells, pa.string()) for key, cells in columns.items()})
    typed = (k for k, cells in columns.items() if all(isinstance(c, _Number | None) for c in cells))
    return Sheet(name, table, np.array(numbers), typed=frozenset(typed))
