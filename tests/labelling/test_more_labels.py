"""The loop of a sweep, `suggest`, more labels and a warm start."""

import shlex
import shutil
from collections import Counter

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sweeps
from sweeps.results.pairing import same_examples
from sweeps.search.kept_test import earlier_test, keep_test_rows
from sweeps.spec.loading import load_spec, parse_overrides
from sweeps.spec.preparing import prepare
from tests.helpers import samples
from tests.helpers.encoders import data_for
from tests.helpers.sweeps import QUICK, sweep_here, table_of
from trainables.data.examples import pair_up
from trainables.scoring.selection import uncertainties, worth_labeling

ONE = {"trials": 1, "confirm": False, "baselines": [], "early_stopping": "none"}
TINY = {"method": "supervised", "params": {"epochs": 1}, "search": ONE}


def table(count=400):
    rng = np.random.default_rng(0)
    rows = pandas.DataFrame({"id": range(count), "x": rng.normal(size=count).round(3)})
    rows["sign"] = rng.choice(["=up", "-down", "é"], count)
    rows["day"] = pandas.Timestamp("2024-01-13") + pandas.to_timedelta(rows.id % 90, "D")
    return rows.assign(label=np.where(rows.x + rng.normal(0, 0.7, count) > 0, "yes", "no"))


def hidden(rows):
    return rows.assign(label=rows.label.where(rows.id < 100))


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    root = tmp_path_factory.mktemp("first")
    hidden(table()).to_csv(root / "rows.csv", index=False)
    spec = QUICK | {"data": {"source": root / "rows.csv"}, "search": ONE}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEMISWEEP_HOME", str(root / "home"))
        return spec, sweep_here(root / "sweep", spec)


def warm_data(first, **data):
    spec, said = first[0], []
    changes = {f"data.{key}": value for key, value in data.items()}
    spec = load_spec(spec, changes | {"search.warm_start": first[1]})
    spec, earlier = keep_test_rows(spec, earlier_test(spec, said.append), said.append)
    return prepare(spec).dataset, earlier, said


def rows_tested(summary):
    return [row for row in table_of(summary.folder, "predictions") if row["split"] == "test"]


def test_stored_predictions_are_what_the_export_predicts(first):
    spec, summary = first
    stored, again = rows_tested(summary), sweeps.predict(summary, spec["data"]["source"])
    by_row = {row["row"]: row for row in again.to_pylist()}
    assert len(stored) == 20
    for row in stored:
        own = by_row[row["row"]]
        assert (row["label"], row["prediction"]) == (own["label"], own["prediction"])
        assert row["probability_yes"] == pytest.approx(own["probability_yes"], abs=1e-5)
    assert np.mean([row["label"] != row["prediction"] for row in stored]) == summary.export.test


def test_suggestions_are_filled_in_and_given_back(first, tmp_path):
    spec, summary = first
    path = sweeps.suggest(summary, count=20, out=tmp_path / "next.csv")
    found = pandas.read_csv(path)
    assert list(found) == [
        "label",
        "guess",
        "confidence",
        "id",
        "x",
        "sign",
        "day",
        "source",
        "row",
    ]
    assert found.label.isna().all() and found.id.is_unique and found.id.min() >= 100
    assert (found.row == found.id + 2).all() and not found.sign.str.match("[=-]").any()
    every = sweeps.predict(summary, spec["data"]["source"]).to_pandas()
    assert list(found.guess) == list(every.prediction[found.id])
    assert found.confidence.mean() < every.filter(like="probability").max(axis=1).mean()
    with pytest.raises(sweeps.InputError, match="Fill in 'label'"):
        warm_data(first, more_labels=path)
    with pytest.raises(sweeps.InputError, match="may hold labels"):
        sweeps.suggest(summary, out=path)

    found["label"] = table().label[found.id].to_numpy()
    found.loc[:4, "label"] = None
    found.to_csv(path, index=False, sep=";", decimal=",")
    changes = {"data.more_labels": path, "search.warm_start": summary}
    data = warm_data(first, more_labels=path)[0]
    assert data.sizes() == {"labeled": 95, "unlabeled": 285, "validation": 20, "test": 20}
    second = sweep_here(tmp_path / "second", spec, changes)
    change = second.change
    assert (change.sweep, change.examples) == (summary.id, 20)
    assert (change.score, change.other_score) == (second.export.test, summary.export.test)
    assert f"On the 20 test examples of {summary.id}" in second.verdict
    assert not set(sweeps.suggest(second, count=300).id.astype(int)) & set(found.id[5:])


def test_test_rows_are_kept_in_a_file_that_was_labelled_sorted_and_saved_again(first, tmp_path):
    ids = {row["row"] - 2 for row in rows_tested(first[1])}
    rows = table().sort_values("x").reset_index(drop=True)
    rows.loc[rows.id >= 300, "label"] = None
    rows.loc[rows.id == min(ids), "label"] = "maybe"
    saved = rows.assign(notes=range(len(rows), 0, -1)).rename(columns=str.upper)
    saved.to_csv(tmp_path / "new.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
    data, earlier, said = warm_data(first, source=tmp_path / "new.csv")
    assert set(rows.id[data.test.rows]) == ids and said == []
    assert not ids & set(rows.id[np.union1d(data.labeled.rows, data.unlabeled)])
    assert list(rows.id[earlier["index"]]) == list(earlier["row"] - 2)

    changes = {"data.source": tmp_path / "new.csv", "search.warm_start": first[1]}
    second = sweep_here(tmp_path / "second", first[0], changes)
    config = second.folder / "best/config.yaml"
    assert list(prepare(load_spec(config, resuming=True)).dataset.test.rows) == list(data.test.rows)
    assert len(prepare(load_spec(config, {"data.test": 0.5}, resuming=True)).dataset.test) == 150


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"seed": 1}, "data.seed asks for others"),
        ({"source": "digits", "labeled": 50}, "only 0 of its 20"),
    ],
)
def test_other_splits_or_data_keep_nothing_and_say_so(first, data, cause):
    _, earlier, [said] = warm_data(first, **data)
    assert earlier is None and cause in said


def test_a_class_renamed_and_a_column_in_another_role_change_nothing(first, tmp_path):
    rows = table().replace({"yes": "Agrees", "no": "NO"})
    rows.assign(label=rows.label.where(rows.id < 150)).to_csv(tmp_path / "new.csv", index=False)
    changes = {"data.source": tmp_path / "new.csv", "data.categorical": ["day"]}
    second = sweep_here(tmp_path / "second", first[0], changes | {"search.warm_start": first[1]})
    assert [row["row"] for row in rows_tested(second)] == [r["row"] for r in rows_tested(first[1])]
    assert second.change.other_score == first[1].export.test


def test_equal_rows_of_other_groups_do_not_stand_in_for_test_rows(tmp_path):
    rows = table().assign(patient=lambda rows: rows.id // 10)[["id", "sign", "patient", "label"]]
    spec = TINY | {"data": {"source": hidden(rows), "group": "patient"}}
    summary = sweep_here(tmp_path / "first", spec)
    data = warm_data((spec, summary), source=rows)[0]
    assert list(data.test.rows + 1) == [row["row"] for row in rows_tested(summary)]


def test_typed_numbers_come_back_exactly_and_the_hint_keeps_earlier_labels(tmp_path, capsys):
    rows = table().astype({"x": "float32"}).replace({"é": "'=quoted"})
    data = {"source": hidden(rows), "decimal": ",", "more_labels": rows[390:]}
    summary = sweep_here(tmp_path / "first", spec := TINY | {"data": data})
    path = sweeps.suggest(summary, count=30, out=tmp_path / "next.csv", quiet=False)
    pandas.read_csv(path, dtype=str).assign(label="no").to_csv(path, index=False)
    hinted = parse_overrides(shlex.split(capsys.readouterr().err.splitlines()[1])[1::2])
    sizes = prepare(load_spec(spec, hinted)).dataset.sizes()
    assert (sizes["labeled"], sizes["unlabeled"]) == (120, 260)


def test_more_labels_of_a_test_group_are_not_trained_on(load_data, tmp_path):
    rows = table().assign(patient=lambda rows: rows.id % 10)
    rows[:200].to_csv(tmp_path / "rows.csv", index=False)
    rows[200:].to_csv(tmp_path / "more.csv", index=False)
    settings = {"group": "patient", "refit": True}
    before = load_data(tmp_path / "rows.csv", **settings)
    data = load_data(tmp_path / "rows.csv", more_labels=tmp_path / "more.csv", **settings)
    assert list(data.test.rows) == list(before.test.rows)
    assert len(data.labeled) == 2 * len(before.labeled)
    assert not set(rows.patient[data.test.rows]) & set(rows.patient[data.labeled.rows])


def test_photos_are_listed_by_path_and_may_be_moved_into_their_classes(tmp_path):
    photos = samples.picture_folder(tmp_path / "photos")
    samples.picture_folder(photos / "unlabeled", seed=1)
    spec = TINY | {"data": {"source": photos}, "model": "cnn"}
    summary = sweep_here(tmp_path / "first", spec)
    with pytest.raises(sweeps.InputError, match="would become part of"):
        sweeps.suggest(summary, out=photos / "next.csv")
    found = sweeps.suggest(summary, count=9)
    found["label"] = [path.split("/")[-2] for path in found.file]
    given_back = warm_data((spec, summary), more_labels=found)[0]
    for number, (path, label) in enumerate(zip(found.file, found.label, strict=True)):
        shutil.move(path, photos / label / f"0-{number}.png")
    for data in (given_back, warm_data((spec, summary))[0]):
        assert (len(data.labeled), len(data.unlabeled)) == (57, 51)
        files = data.examples.to_pandas().set_index("index").file[data.test.rows]
        assert set(files) == {row["file"] for row in rows_tested(summary)}


@pytest.mark.parametrize("kind", ["speech", "pixels", "frozen", "finetuned"])
def test_every_kind_of_data_goes_round_the_loop(kind, tiny, tmp_path):
    if kind == "speech":
        data, model = (
            {"source": samples.free_speech(tmp_path / "clips.parquet", 40)[0]},
            "conformer",
        )
    elif kind == "pixels":
        names, pixels = zip(*samples.pictures(), strict=True)
        np.savez(tmp_path / "shapes.npz", x=pixels, y=names)
        bare = pandas.DataFrame({"image": [samples.png(p) for _, p in samples.pictures(seed=1)]})
        data, model = {"source": tmp_path / "shapes.npz", "unlabeled": bare}, "cnn"
    else:
        data = data_for("text", tmp_path / "texts")
        model = {"encoder": tiny("bert"), "finetune": int(kind == "finetuned")}
    spec = TINY | {"data": data | {"labeled": 12, "validation": 6}, "model": model}
    summary = sweep_here(tmp_path / "first", spec)
    before = prepare(load_spec(spec)).dataset.sizes()
    found = pandas.read_csv(path := sweeps.suggest(summary, count=4, out=tmp_path / "next.csv"))
    found[found.columns[0]] = rows_tested(summary)[0]["label"][:8]
    found.to_csv(path, index=False)
    after, earlier, _ = warm_data((spec, summary), more_labels=path)
    assert after.sizes() == before | {"labeled": 16, "unlabeled": before["unlabeled"] - 4}
    assert sorted(earlier["index"]) == sorted(after.test.rows)


def test_the_chosen_are_uncertain_and_unlike_each_other():
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(4), 8)
    features = (10 * np.eye(4)[cluster] + rng.normal(0, 0.1, (32, 4))).astype(np.float32)
    doubt = np.array([0.49, 0.45, 0.4, 0.0])[cluster]
    uncertainty = uncertainties(np.stack([doubt, 1 - doubt], 1))
    assert list(cluster[worth_labeling(features, uncertainty, 3)]) == [0, 1, 2]
    assert len(worth_labeling(np.ones((9, 2), np.float32), np.ones(9), 3)) == 1


KEYS = st.lists(st.integers(0, 5), max_size=12).map(lambda keys: np.array(keys, np.int64))


@given(KEYS, KEYS)
def test_equal_keys_are_paired_once_each(ones, others):
    labels = ones % 2, others % 2
    for left, right in (pair_up(ones, others), same_examples((ones, others), labels)):
        assert list(ones[left]) == list(others[right])
        assert Counter(ones[left]) == Counter(ones) & Counter(others)
        assert len(set(left)) == len(set(right)) == len(left)
