"""Each input is encoded once, and held-out rows take no part in what is fitted."""

import shutil
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from sweeps.spec.encoded import dataset_for, store_of
from sweeps.spec.loading import load_spec
from sweeps.spec.preparing import prepare
from tests.helpers.encoders import data_for, sentences, tiny_encoder, write_csv
from tests.helpers.training import CPU
from trainables.encoders import datasets
from trainables.encoders.store import PieceEncoder
from trainables.errors import InputError


def prepared_for(data, encoder, spec=None, **model):
    given = {"method": "bl-just", "data": data, "model": {"encoder": str(encoder), **model}}
    return prepare(load_spec(given | (spec or {})))


def missing(prepared):
    return store_of(prepared, prepared.spec.model["encoder"]).missing()[0]


def encoded(prepared):
    return dataset_for(prepared, prepared.spec.model)


def test_new_labels_names_and_places_encode_only_new_content(tiny, tmp_path):
    data = data_for("image", tmp_path / "shapes")
    first = prepared_for(data, tiny("dinov2"))
    assert missing(first) == 60
    encoded(first)
    moved = Path(shutil.move(data["source"], tmp_path / "moved"))
    (moved / "blob/20.png").rename(moved / "loose.png")
    model = shutil.copytree(tiny("dinov2"), tmp_path / "model")
    data = {"source": moved, "labeled": 24, "seed": 3}
    assert missing(prepared_for(data, model)) == 0
    more = data_for("image", tmp_path / "more", seed=1)["source"]
    shutil.copy(Path(more, "blob/20.png"), moved / "new.png")
    assert missing(prepared_for(data, model)) == 1
    assert missing(prepared_for(data, tiny("vit"))) == 61


def test_encoding_goes_on_from_its_last_piece_to_the_same_result(tiny, tmp_path, monkeypatch):
    prepared = prepared_for(data_for("image", tmp_path / "shapes"), tiny("dinov2"))
    whole = encoded(prepared).inputs[np.arange(60)]
    monkeypatch.setenv("SEMISWEEP_HOME", str(tmp_path / "other"))
    store = store_of(prepared, tiny("dinov2"))
    store.piece_size = 7
    for piece in islice(store.missing()[1], 3):
        store.add(piece.keys, PieceEncoder(store.recipe, CPU)(piece.items))
    assert missing(prepared) == 39
    np.testing.assert_allclose(encoded(prepared).inputs[np.arange(60)], whole, atol=0.01)


def test_a_large_pool_is_bounded_and_the_user_is_told(tiny, tmp_path):
    prepared = prepared_for(data_for("text", tmp_path), tiny("bert"), max_unlabeled=20)
    sizes = encoded(prepared).sizes()
    assert (sizes["unlabeled"], sum(sizes.values())) == (20, 110)
    assert "20 of the 60 unlabelled examples are used" in " ".join(prepared.describe_data())
    assert missing(prepared_for(data_for("text", tmp_path), tiny("bert"))) == 40


def test_test_rows_change_no_training_input(tiny, tmp_path):
    data, found = data_for("text", tmp_path), []
    for seed in (1, 2):
        test = write_csv(tmp_path / f"{seed}.csv", ["label", "text"], sentences(30, seed))
        dataset = encoded(prepared_for(data | {"test": test}, tiny("bert")))
        training = np.union1d(dataset.labeled.rows, dataset.unlabeled)
        assert np.isin(dataset.encoded.neighbours[training], training).all()
        found.append(dataset.inputs[training])
    np.testing.assert_allclose(*found, atol=1e-3)


def test_neighbours_are_the_nearest_other_training_rows(monkeypatch):
    monkeypatch.setattr(datasets, "_ROWS_AT_ONCE", 16)
    values, training = np.random.default_rng(0).normal(size=(90, 4)), np.arange(0, 90, 2)
    values /= np.linalg.norm(values, axis=1, keepdims=True)
    found = datasets.nearest_neighbours(values, training)
    for row in training:
        order = np.argsort(np.linalg.norm(values[training] - values[row], axis=1))
        assert set(found[row]) == set(training[order[1:6]])


def test_an_encoder_that_changed_since_it_was_pinned_is_refused(tmp_path):
    data, folder = data_for("text", tmp_path), tiny_encoder(tmp_path / "model", "bert")
    pinned = {"revisions": prepared_for(data, folder).spec.revisions}
    prepared_for(data, folder, pinned)
    tiny_encoder(folder, "bert", seed=1)
    with pytest.raises(InputError, match="have changed since they were pinned"):
        prepared_for(data, folder, pinned)
