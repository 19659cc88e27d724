"""Each label is held out once, and nothing like it is left in the run that is scored on it."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from trainables.data.folds import Fold, holding_out

FOLDS = [Fold(number, 5) for number in range(5)]


@pytest.fixture
def load(tmp_path, load_data):
    def load(seed=0, repeats=1, **settings):
        rng = np.random.default_rng(seed)
        columns = {name: rng.normal(size=300) for name in "abc"}
        columns["person"] = rng.integers(25, size=300)
        columns["label"] = np.where(np.arange(300) < 200, rng.choice(list("xxxyz"), 300), "")
        pyarrow.parquet.write_table(
            pa.concat_tables([pa.table(columns)] * repeats), tmp_path / "t.parquet"
        )
        return load_data(tmp_path / "t.parquet", refit=True, **settings)

    return load


@pytest.mark.parametrize("seed", range(3))
def test_folds_cover_the_labels_once_with_each_class_dealt_evenly(load, seed):
    data = load(seed)
    parts = [holding_out(data, fold) for fold in FOLDS]
    held = np.concatenate([part.validation.rows for part in parts])
    assert sorted(held) == sorted(data.labeled.rows)
    assert len(held) == 160
    assert np.ptp([np.bincount(part.validation.labels) for part in parts], axis=0).max() <= 1
    for part in (*parts, holding_out(data, True)):
        assert sorted([*part.labeled.rows, *part.validation.rows]) == sorted(data.labeled.rows)
    assert len({part.fingerprint for part in (data, *parts)}) == 6


@pytest.mark.parametrize("held_out", [*FOLDS, True])
def test_a_held_out_group_is_in_neither_the_labels_nor_the_pool(load, tmp_path, held_out):
    part = holding_out(load(group="person"), held_out)
    people = pyarrow.parquet.read_table(tmp_path / "t.parquet")["person"].to_numpy()
    seen = people[np.concatenate([part.labeled.rows, part.unlabeled])]
    assert len(part.validation)
    assert len(part.unlabeled)
    assert not np.isin(people[part.validation.rows], seen).any()


def test_copies_of_a_row_share_a_fold(load):
    data = load(repeats=2)
    assert len(np.unique(data.labeled.rows % 300)) < len(data.labeled)
    for part in (holding_out(data, fold) for fold in FOLDS):
        assert not np.isin(part.validation.rows % 300, part.labeled.rows % 300).any()


def test_without_a_test_split_every_label_trains(load):
    assert load(test=0).sizes() == {"labeled": 200, "unlabeled": 100, "validation": 40, "test": 0}


def test_with_groups_too_no_row_is_lost_and_the_stored_size_gives_the_same_split(load):
    data = load(test=0, group="person")
    assert (len(data.labeled), len(data.unlabeled)) == (200, 100)
    assert (
        load(test=0, group="person", validation=len(data.validation)).fingerprint
        == data.fingerprint
    )
