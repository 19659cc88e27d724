"""A sweep ships the best of all that it tried, and says truly what that is."""

import json

import numpy as np
import pandas
import pytest
import yaml
from safetensors.numpy import load_file
from sklearn import metrics

import sweeps
from sweeps.store.record import Record
from tests.helpers.sweeps import sweep_here, table_of

SEARCH = {"trials": 4, "confirm": {"top": 2, "seeds": 2, "folds": 3}}
SPEC = {"method": "bl-just", "model": {"hidden": [16]}, "params": {"epochs": 3}, "search": SEARCH}


def write_rows(path, count, labeled, seed, is_noise=False):
    """The rare class follows a sharp rule in two of the columns, which suits trees."""
    rng = np.random.default_rng(seed)
    frame = pandas.DataFrame(rng.normal(size=(count, 6)).round(4), columns=list("abcdef"))
    is_rare = rng.random(count) < 0.3 if is_noise else (frame.a > 0.3) & (frame.b.abs() > 0.5)
    frame["label"] = np.where(is_rare ^ (rng.random(count) < 0.05), "fraud", "sale")
    frame.loc[labeled:, "label"] = ""
    frame.to_csv(path, index=False)
    return str(path)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root = tmp_path_factory.mktemp("rows")
    source = write_rows(root / "source.csv", 600, 150, 0)
    return {"source": source, "test": write_rows(root / "test.csv", 500, 500, 1)}


@pytest.fixture(scope="module")
def swept(tmp_path_factory, files):
    root = tmp_path_factory.mktemp("best")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEMISWEEP_HOME", str(root / "home"))
        return sweep_here(root / "sweep", SPEC | {"data": files})


def error_of(export, rows):
    found = sweeps.predict(export, rows).to_pandas()
    return (found.prediction != found.label).mean()


def test_finalists_get_folds_and_the_winner_is_fitted_to_every_label(swept):
    trials = Record(swept.folder / "journal.log").trials.values()
    own = [t for t in trials if t.parent == swept.best.trial and t.role != "search"]
    expected = [("confirm", 0), ("confirm", 1), ("confirm", 2), ("final", None), ("final", None)]
    assert [(trial.role, trial.fold) for trial in own] == expected
    assert (swept.best.exported_trial, swept.export.labels) == (own[3].number, 150)
    assert [row["value"] for row in table_of(swept.folder) if row["role"] == "final"] == [None] * 4


def test_where_trees_do_better_the_export_has_them_and_the_verdict_does_not_say_helped(swept):
    assert swept.export.members.get("boosting", 0) + swept.export.members.get("forest", 0) > 0.5
    assert swept.export.test < 0.7 * swept.best.test
    assert swept.unlabeled_gain.rival != "supervised"
    assert not swept.verdict.startswith("The unlabelled data helped")
    assert "Next, use the export" in swept.verdict


def test_the_export_has_its_stated_scores_and_its_config_retrains_it(swept, files, tmp_path):
    found = sweeps.predict(swept.folder, files["test"]).to_pandas()
    is_fraud, stated = found.label == "fraud", swept.export.metrics
    assert (found.prediction != found.label).mean() == pytest.approx(swept.export.test)
    assert metrics.f1_score(is_fraud, found.prediction == "fraud") == pytest.approx(stated["f1"])
    for name, metric in (("auc", metrics.roc_auc_score), ("log_loss", metrics.log_loss)):
        assert metric(is_fraud, found.probability_fraud) == pytest.approx(stated[name], abs=1e-4)
    again = sweeps.train(swept.folder, out=tmp_path / "again", quiet=True)
    assert (again.validation, again.test) == (None, pytest.approx(swept.export.test))
    repeated = sweeps.predict(again.folder, files["test"]).to_pandas()
    assert list(repeated.probability_fraud) == pytest.approx(
        list(found.probability_fraud), abs=1e-3
    )


@pytest.mark.parametrize(
    "name", ["bl-just", "supervised", "linear", "kernel", "forest", "boosting"]
)
def test_each_contender_can_be_exported_alone_and_retrained(swept, files, tmp_path, name):
    export = sweeps.export(swept.folder, method=name, out=tmp_path / "alone")
    winner = {"bl-just": swept.best, **swept.baselines}.get(name)
    stated = winner.test_exported if winner else swept.simple_models[name].test
    assert error_of(export, files["test"]) == pytest.approx(stated)
    again = sweeps.train(export, out=tmp_path / "again", quiet=True)
    assert again.test == pytest.approx(stated, abs=0.005)
    if winner:
        config = yaml.safe_load((export / "config.yaml").read_text())
        assert (config["method"], config["params"]) == (name, winner.params)
        assert "supervised.weight" in load_file(export / "weights.safetensors")


def test_an_unknown_contender_is_refused_with_the_known_ones(swept, tmp_path):
    with pytest.raises(sweeps.InputError, match=r"'forrest' has no winner.*'forest'"):
        sweeps.export(swept.folder, method="forrest", out=tmp_path / "out")


def test_the_test_labels_choose_no_weight_and_no_threshold(files, tmp_path):
    flipped = pandas.read_csv(files["test"])
    flipped["label"] = flipped.label.to_numpy()[::-1]
    flipped.to_csv(tmp_path / "flipped.csv", index=False)
    spec, cards = SPEC | {"search": SEARCH | {"metric": "f1", "simple_models": ["forest"]}}, []
    for number, test in enumerate((files["test"], tmp_path / "flipped.csv")):
        summary = sweep_here(tmp_path / str(number), spec | {"data": files | {"test": test}})
        cards.append(json.loads((summary.folder / "best/model/data/model.json").read_text()))
        found = sweeps.predict(summary.folder, test).to_pandas()
        f1 = metrics.f1_score(found.label, found.prediction, pos_label="fraud")
        assert summary.export.test == pytest.approx(1 - f1)
    assert cards[0]["blend"] == cards[1]["blend"]
    assert cards[0]["blend"]["offsets"]


@pytest.mark.parametrize("metric", ["auc", "log_loss"])
def test_with_no_test_split_scores_are_out_of_fold_and_say_so(files, tmp_path, metric):
    search = SEARCH | {"metric": metric, "simple_models": ["forest"]}
    summary = sweep_here(tmp_path / "s", SPEC | {"data": files | {"test": 0}, "search": search})
    export, found = summary.export, sweeps.predict(summary.folder, files["test"]).to_pandas()
    assert (export.scored_on, export.test, export.labels) == ("out-of-fold", None, 150)
    assert "Out-of-fold" in summary.verdict
    assert "With no test split" in summary.verdict
    is_fraud, probability = found.label == "fraud", found.probability_fraud
    true = 1 - metrics.roc_auc_score(is_fraud, probability)
    true = true if metric == "auc" else metrics.log_loss(is_fraud, probability)
    assert export.validation_interval[0] < true < export.validation_interval[1]
    assert "There is no test split" in sweeps.report(summary.folder).read_text()
    assert sweeps.train(summary.folder, out=tmp_path / "again", quiet=True).test is None


def test_a_spec_that_sets_labeled_trains_on_just_those(files, tmp_path):
    spec = SPEC | {"data": files | {"labeled": 40}, "search": {"trials": 2}}
    summary = sweep_here(tmp_path / "s", spec)
    assert {row["role"] for row in table_of(summary.folder)} == {"search", "confirm"}
    assert (summary.export.labels, summary.labels["validation"]) == (40, 30)
    again = sweeps.train(summary.folder, out=tmp_path / "again", quiet=True)
    assert again.test == pytest.approx(summary.export.test, abs=0.005)


def test_on_labels_that_are_noise_it_says_that_nothing_was_learned(tmp_path):
    source = write_rows(tmp_path / "noise.csv", 600, 200, 0, is_noise=True)
    verdict = sweep_here(tmp_path / "s", SPEC | {"data": {"source": source}}).verdict
    assert verdict.startswith("Nothing was learned.")
    assert "range" not in verdict


def test_a_class_with_one_label_does_not_stop_the_sweep(files, tmp_path):
    rows = pandas.read_csv(files["source"])
    rows.loc[0, "label"] = "refund"
    rows.to_csv(tmp_path / "rows.csv", index=False)
    summary = sweep_here(tmp_path / "s", SPEC | {"data": files | {"source": tmp_path / "rows.csv"}})
    assert summary.export.test < 0.2
    assert "probability_refund" in sweeps.predict(summary.folder, files["test"]).column_names
