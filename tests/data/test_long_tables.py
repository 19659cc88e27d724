"""A long table is encoded through the disk, with the results that it would have in memory."""

import errno
import io
import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

from trainables.data import delimited, spool
from trainables.data.cache import Cache
from trainables.data.load import EncoderUse, load_dataset
from trainables.data.membership import is_among
from trainables.data.settings import DataSettings
from trainables.data.sources import read_sheet
from trainables.errors import InputError
from trainables.worker_context import WorkerContext

ROWS = 600


@pytest.fixture
def orders(tmp_path):
    """Each row is there twice, so the search for copies has work to do."""
    rng = np.random.default_rng(0)
    columns = {
        "size": pa.array(rng.normal(size=ROWS).round(4), mask=rng.random(ROWS) < 0.1),
        "price": [f"${price:,.2f}" for price in rng.lognormal(5, 1.5, ROWS)],
        "placed": np.datetime64("2020-01-01") + rng.integers(2000, size=ROWS),
        "town": [f"Town {k}" for k in rng.integers(9, size=ROWS)],
        "remark": [f"Please ring bell {k} twice" for k in range(ROWS)],
    }
    labels = pa.array(rng.choice(["kept", "lost"], 2 * ROWS), mask=np.arange(2 * ROWS) >= 100)
    table = pa.concat_tables([pa.table(columns)] * 2).append_column("label", labels)
    pyarrow.csv.write_csv(table, tmp_path / "orders.csv")
    return DataSettings(source=str(tmp_path / "orders.csv"))


def count_as_long(monkeypatch):
    monkeypatch.setattr(spool, "LONG_ROWS", 1)
    monkeypatch.setattr(spool, "_ROWS_AT_ONCE", 500)


@pytest.mark.parametrize(
    ("encoder", "ignore"),
    [(None, ()), (EncoderUse(300), ()), (EncoderUse(300), ("size", "price", "placed", "town"))],
)
def test_the_disk_changes_no_result(orders, tmp_path, monkeypatch, encoder, ignore):
    settings = orders.model_copy(update={"ignore": ignore})
    short = load_dataset(settings, Cache(tmp_path / "short"), encoder=encoder)
    count_as_long(monkeypatch)
    long = load_dataset(settings, Cache(tmp_path / "long"), encoder=encoder)
    assert "have a copy" in long.notes[-1]
    for name in ("fingerprint", "notes", "warnings", "preprocessing", "reading", "examples"):
        assert getattr(long, name) == getattr(short, name)
    assert np.array_equal(long.inputs, short.inputs) and np.array_equal(long.units, short.units)


def test_a_long_table_needs_no_writable_cache(orders, tmp_path, monkeypatch):
    count_as_long(monkeypatch)
    (tmp_path / "file").touch()
    found = load_dataset(orders, Cache(tmp_path / "file/cache"))
    assert found.fingerprint == load_dataset(orders, Cache(tmp_path / "cache")).fingerprint


def test_a_full_disk_is_reported(tmp_path):
    class Full(io.BytesIO):
        def write(self, _):
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(InputError, match=r"No space left.*SEMISWEEP_HOME"):
        spool.Spool(Full(), tmp_path).keep(np.ones(3))


def test_the_columns_of_a_long_table_are_never_all_in_memory(tmp_path, monkeypatch):
    count_as_long(monkeypatch)
    values = np.random.default_rng(0).normal(size=(40, 10_000))
    columns = {f"x{i}": column for i, column in enumerate(values)}
    labels = pa.array(values[0] > 0, mask=np.arange(values.shape[1]) >= 50)
    pyarrow.csv.write_csv(pa.table(columns | {"label": labels}), tmp_path / "long.csv")
    settings = DataSettings(source=str(tmp_path / "long.csv"))
    cache = Cache(tmp_path / "cache")
    monkeypatch.setattr(Cache, "files_key", lambda *_: "key")  # Hashing takes blocks of 4 MiB.
    load_dataset(settings.model_copy(update={"seed": 1}), cache)  # for the imports
    tracemalloc.start()
    try:
        data = load_dataset(settings, cache)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < data.inputs.nbytes


def test_blank_rows_and_unnamed_columns_are_judged_over_all_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1024)
    lines = ["a,b,,", *["1,2,,", " , ,,"] * 400, *["3,4,,"] * 400, ",,late,"]
    (path := tmp_path / "gaps.csv").write_text("\n".join(lines))
    sheet = read_sheet(str(path), DataSettings(source=str(path)))
    assert sheet.table.column_names == ["a", "b", "unnamed 3"]
    assert sheet.origins.tolist() == [*range(2, 802, 2), *range(802, 1203)]
    assert sheet.table[-1:].to_pylist() == [{"a": None, "b": None, "unnamed 3": "late"}]


@pytest.mark.parametrize("count", [0, 1, 30])
def test_membership_agrees_with_numpy(count):
    rng = np.random.default_rng(0)
    keys = np.arange(2**63, 2**63 + 50, dtype=np.uint64)
    others = rng.choice(keys[5:-5], count)
    assert np.array_equal(is_among(keys, others), np.isin(keys, others))


def test_local_workers_are_sent_the_path_of_a_table(orders, tmp_path):
    data = replace(load_dataset(orders, Cache(tmp_path / "cache")), examples=None)
    context = WorkerContext({None: data}, None, (), None)
    sent = pickle.dumps(context.for_this_machine())
    assert data.inputs.tobytes() in pickle.dumps(context) and data.inputs.tobytes() not in sent
    assert np.array_equal(pickle.loads(sent).datasets[None].inputs, data.inputs)
