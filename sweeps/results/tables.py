"""Writes a sweep's trials and their metrics as Parquet tables."""

import json

import pyarrow as pa
import pyarrow.parquet

from sweeps.store.folder import Folder
from sweeps.store.record import Record
from trainables.atomic import atomic_write

_TRIALS = pa.schema(
    {
        "trial": pa.int64(),
        "method": pa.string(),
        "role": pa.string(),
        "state": pa.string(),
        "value": pa.float64(),
        "steps": pa.int64(),
        "seconds": pa.float64(),
        "parent": pa.int64(),
        "seed": pa.int64(),
        "reason": pa.string(),
    }
)
_METRICS = pa.schema(
    {"trial": pa.int64(), "epoch": pa.int64(), "name": pa.string(), "value": pa.float64()}
)


def trials_table(record: Record, is_running: bool = False) -> pa.Table:
    trials = list(record.trials.values())
    rows = [
        {name: getattr(trial, name) for name in _TRIALS.names[1:]}
        | {"trial": trial.number, "reason": trial.reason or None}
        | ({"state": "stopped"} if trial.state == "running" and not is_running else {})
        for trial in trials
    ]
    table = pa.Table.from_pylist(rows, _TRIALS)
    for name in dict.fromkeys(name for trial in trials for name in trial.params):
        cells = [trial.params.get(name) for trial in trials]
        try:
            column = pa.array([json.dumps(c) if isinstance(c, dict) else c for c in cells])
        except (pa.ArrowException, OverflowError):  # a factory's setting may be anything
            column = pa.array([json.dumps(cell) for cell in cells])
        table = table.append_column(f"params.{name}" if name in _TRIALS.names else name, column)
    return table


def write_tables(record: Record, folder: Folder) -> None:
    table = trials_table(record)
    points = [
        {"trial": trial.number, "epoch": epoch, "name": name, "value": value}
        for trial in record.trials.values()
        for epoch, point in trial.curve.items()
        for name, value in point.items()
    ]
    for name, content in (("trials", table), ("metrics", pa.Table.from_pylist(points, _METRICS))):
        with atomic_write(folder.path / f"{name}.parquet") as partial:
            pyarrow.parquet.write_table(content, partial)
