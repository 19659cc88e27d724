"""A sweep ships the best of all that it tried, and says truly what that is."""

import json

import numpy as np
import pandas
import pytest
import yaml
from safetensors.numpy import load_file, save_file
from sklearn import metrics

import sweeps
from sweeps.results.choosing import choose
from sweeps.results.scored import Contender
from sweeps.search.warm_start import earlier_winners
from sweeps.spec.loading import load_spec
from sweeps.spec.preparing import prepare
from sweeps.store.record import Record
from tests.helpers.sweeps import sweep_here, table_of
from trainables.models import Mlp
from trainables.models.backbones import build_backbone
from trainables.scoring.metrics import Score, positive_class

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
    assert list(summary.simple_models) == ["forest"]
    assert "Out-of-fold" in summary.verdict
    assert "With no test split" in summary.verdict
    is_fraud, probability = found.label == "fraud", found.probability_fraud
    true = 1 - metrics.roc_auc_score(is_fraud, probability)
    true = true if metric == "auc" else metrics.log_loss(is_fraud, probability)
    low, high = export.validation_interval
    assert low - 0.03 < true < high + 0.03  # The 500 other rows have some noise of their own.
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


@pytest.mark.parametrize("metric", ["error", "auc"])
def test_classes_with_one_label_neither_stop_a_sweep_nor_drown_its_scores(files, tmp_path, metric):
    rows = pandas.read_csv(files["source"])
    rows.loc[:3, "label"] = ["refund", "gift", "loan", "swap"]
    rows.to_csv(tmp_path / "rows.csv", index=False)
    search = SEARCH | {"metric": metric, "simple_models": ["forest"]}
    data = {"source": tmp_path / "rows.csv", "test": 0}
    export = sweep_here(tmp_path / "s", SPEC | {"data": data, "search": search}).export
    assert export.learned
    assert export.validation < 0.25 < 0.75 < export.metrics["auc"]
    assert "probability_refund" in sweeps.predict(tmp_path / "s", files["test"]).column_names


def test_a_blend_can_start_another_sweep_and_its_weights(swept, files):
    spec = SPEC | {"data": files, "search": {"warm_start": str(swept.folder / "best")}}
    assert earlier_winners(load_spec(spec))["bl-just"][0].items() >= swept.best.params.items()
    saved = {"forest/weight": np.zeros(1), "just/backbone.1.weight": np.ones((2, 6), "f")}
    save_file(saved | {"just/backbone.1.bias": np.ones(2, "f")}, path := swept.folder.parent / "w")
    assert build_backbone(Mlp(hidden=[2], init=str(path)), (6,), False).module[1].weight.sum() == 12


def test_a_sweeps_spec_run_anew_follows_new_labels_and_a_new_method(swept):
    def anew(changes):
        return prepare(load_spec(swept.folder / "spec.yaml", changes))

    assert len(anew({"data.labeled": 20}).dataset.labeled) == 20
    assert len(anew({"data.refit": False}).dataset.labeled) == 120
    assert "lr" in anew({"method": "meta-semi", "params": {}}).spaces["meta-semi"].searched


def test_f1_is_about_the_rare_class_unless_the_spec_names_one(swept, files):
    assert swept.export.positive == "fraud"
    assert (
        positive_class(prepare(load_spec(SPEC | {"data": files | {"positive": "Sale"}})).dataset)
        == 1
    )
    with pytest.raises(sweeps.InputError, match=r"data\.positive.*'sales'"):
        prepare(load_spec(SPEC | {"data": files | {"positive": "sales"}}))


def test_a_contender_that_is_clearly_better_than_the_blend_is_exported(files):
    data = prepare(load_spec(SPEC | {"data": files | {"test": 0}})).dataset
    rows, labels, nothing = data.labeled.rows, data.labeled.labels, np.zeros(150)
    noise = np.random.default_rng(0).normal(size=(150, 2))
    # The third is always right, but so faintly that no weight within reach lets it be heard.
    outputs = {"bl-just": np.eye(2)[labels] + noise, "supervised": np.eye(2)[labels] + noise[::-1]}
    outputs["linear"] = 1e-4 * np.eye(2)[labels]
    contenders = [
        Contender(name, None, rows, [Score(nothing, nothing, own)], rows[:0], [], True)
        for name, own in outputs.items()
    ]
    assert choose(contenders, data, "auc")[0].best == "linear"
