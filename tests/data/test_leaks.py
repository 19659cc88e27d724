"""Copies of held-out rows, and columns that give the label away."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from PIL import Image

from tests.helpers import samples
from trainables.errors import InputError

RNG = np.random.default_rng(0)
LABELS = np.repeat([0, 1, 2], 100)
NOISE = {name: RNG.normal(size=300).round(3) for name in "abc"}


@pytest.fixture
def load(tmp_path, load_data):
    def load(columns, rows=None, **settings):
        table = pa.table(columns | {"label": LABELS})
        pyarrow.csv.write_csv(table if rows is None else table.take(rows), tmp_path / "rows.csv")
        return load_data(tmp_path / "rows.csv", **settings)

    return load


def assert_apart(data):
    def contents(rows):
        return {row.tobytes() for row in data.inputs[rows]}

    training = contents(np.concatenate([data.labeled.rows, data.unlabeled]))
    validation, test = contents(data.validation.rows), contents(data.test.rows)
    assert not test & (training | validation) and not validation & training


@pytest.mark.parametrize("seed", range(3))
def test_a_table_pasted_twice_is_never_scored_on_what_it_trained_on(load, seed):
    twice = np.tile(np.arange(300), 2)
    data = load(NOISE, twice, labeled=60, seed=seed)
    assert_apart(data)
    assert (len(data.labeled), len(data.test)) == (60, 120)
    assert "test rows have a copy in another split" in data.notes[0]
    stored = load(NOISE, twice, labeled=60, seed=seed, validation=data.reading.validation)
    assert stored.fingerprint == data.fingerprint


def test_rows_that_repeat_by_chance_all_stay(load):
    data = load({name: RNG.integers(3, size=300) for name in "ab"})
    assert (len(data.labeled), "by chance" in data.notes[0]) == (180, True)


def test_copies_of_images_are_found_under_any_name_and_format(load_data, tmp_path):
    source, test = (samples.picture_folder(tmp_path / name, n) for n, name in enumerate("ab"))
    (source / "unlabeled").mkdir()
    Image.open(test / "blob/20.png").save(source / "blob/renamed.bmp")
    shutil.copy(test / "down/50.png", source / "unlabeled/other.png")
    data = load_data(source, test=test)
    assert_apart(data)
    assert (data.notes[0][:7], len(data.unlabeled)) == ("2 of 60", 0)
    with pytest.raises(InputError, match=r"60 of 60 test rows have a copy.* data\.copies"):
        load_data(test, test=shutil.copytree(test, tmp_path / "again"))


def test_copies_of_clips_are_found_in_another_kind_of_source(load_data, tmp_path):
    contents = [samples.encoded(clip, kind="FLAC") for _, clip in samples.clips()]
    pool = samples.hugging_face(tmp_path / "pool.parquet", "audio", contents)
    data = load_data(samples.manifest(tmp_path), unlabeled=pool)
    assert sorted(data.unlabeled - 45) == sorted(data.labeled.rows)


@pytest.mark.parametrize(
    "column",
    [2 - LABELS, LABELS * 100_000 + RNG.integers(100_000, size=300), np.array(list("xyz"))[LABELS]],
    ids=["recoded", "in ranges", "as text"],
)
def test_a_column_that_gives_the_label_away_is_named(load, column):
    [warning] = load(NOISE | {"ticket": column}).warnings
    assert warning.startswith("The column 'ticket' alone")


def test_honest_columns_get_no_warning_though_the_file_is_sorted_by_class(load):
    honest = {"useful": LABELS + RNG.normal(size=300), "constant": np.ones(300)}
    assert load(NOISE | honest | {"kind": RNG.choice(list("xyz"), 300)}).warnings == ()


def test_a_rare_class_whose_only_label_is_a_test_rows_copy_stops_nothing(tmp_path, load_data):
    values = np.random.default_rng(0).normal(size=(90, 3)).round(6)
    lines = [f"{a},{b},{c},{'xy'[row % 2] if row else 'z'}" for row, (a, b, c) in enumerate(values)]
    (tmp_path / "source.csv").write_text("\n".join(["a,b,c,label", *lines[:60]]))
    (tmp_path / "test.csv").write_text("\n".join(["a,b,c,label", lines[0], *lines[60:]]))
    data = load_data(tmp_path / "source.csv", test=tmp_path / "test.csv", refit=True)
    assert (len(data.labeled), set(data.labeled.labels)) == (59, {0, 1})
    assert "'z'" in data.warnings[0]
