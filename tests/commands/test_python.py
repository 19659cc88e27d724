"""Tables in memory, and the functions that only Python callers have."""

import shutil

import numpy as np
import optuna
import pandas
import pyarrow as pa
import pytest
import torch

import sweeps
from sweeps.spec.loading import load_spec
from sweeps.spec.preparing import prepare
from tests.helpers import samples
from tests.helpers.sweeps import QUICK, sweep_here, table_of


def frame():
    rng = np.random.default_rng(0)
    rows = pandas.DataFrame({0: rng.normal(size=200), "kind": rng.choice(["a", "b"], 200)})
    rows["code"] = pandas.Series([1, "x", None, "y"] * 50, dtype=object)
    rows["label"] = (rows[0] > 0).astype(float).where(rows.index < 100)
    return rows.astype({"kind": "category"}).set_axis(rng.permutation(200))


def data_of(source, **model):
    return prepare(load_spec({"method": "supervised", "data": {"source": source}, **model})).dataset


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    root = tmp_path_factory.mktemp("swept")
    changes = {"data": {"source": frame()}, "params.epochs": 6, "params.model.hidden": [[8], [9]]}
    changes["search"] = {"trials": 16, "confirm": False, "simple_models": False, "baselines": []}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEMISWEEP_HOME", str(root / "home"))
        return sweep_here(root / "sweep", QUICK, changes)


def test_tables_in_memory_are_read_as_their_file_is(tmp_path):
    import datasets

    frame().to_csv(tmp_path / "rows.csv", index=False, float_format="%.17g")
    text = frame().astype({"kind": str, "code": "string"}).rename(columns=str)
    arrow = pa.Table.from_pandas(text, preserve_index=False)
    backwards = datasets.Dataset.from_dict(arrow.take(np.arange(200)[::-1]).to_pydict())
    sources = frame(), arrow, backwards.select(range(199, -1, -1))
    assert {data_of(s).fingerprint for s in sources} == {data_of(tmp_path / "rows.csv").fingerprint}
    with pytest.raises(sweeps.InputError, match=r"DatasetDict is no table"):
        data_of(datasets.DatasetDict(train=backwards))
    with pytest.raises(sweeps.InputError, match="column 'kind' holds object objects"):
        data_of(frame().assign(kind=object()))


def test_images_in_a_dataset_or_by_relative_paths_are_read_as_their_folder_is(
    tmp_path, monkeypatch
):
    import datasets

    monkeypatch.chdir(tmp_path)
    files = sorted(samples.picture_folder(tmp_path / "shapes").rglob("*.png"))
    rows = {"image": [str(f.relative_to(tmp_path)) for f in files]}
    rows["label"] = [file.parent.name for file in files]
    hub = datasets.Dataset.from_dict(rows).cast_column("image", datasets.Image())
    hub = hub.cast_column("label", datasets.ClassLabel(names=list(samples.SHAPES)))
    expected = data_of("shapes", model="cnn")
    for source in (hub, pandas.DataFrame(rows)):
        found = data_of(source, model="cnn")
        assert found.classes == expected.classes
        assert np.array_equal(found.inputs[found.test.rows], expected.inputs[expected.test.rows])


def test_the_table_and_the_study_hold_the_trials(swept):
    table, study = sweeps.trials(swept), sweeps.study(swept)
    assert list(table.trial) == [row["trial"] for row in table_of(swept.folder)]
    searched = table[table.role == "search"]
    assert [t.user_attrs["trial"] for t in study.trials] == list(searched.trial)
    assert [t.state.name.lower() for t in study.trials] == list(searched.state)
    assert [t.params["alpha"] for t in study.trials] == list(searched.alpha)
    assert study.best_value == searched.value[searched.state == "complete"].min()
    plots = optuna.visualization
    assert len(plots.plot_intermediate_values(study).data) == 16
    for name in ("optimization_history", "slice", "parallel_coordinate", "edf", "timeline"):
        assert getattr(plots, f"plot_{name}")(study).data
    for plot in (plots.plot_contour, plots.plot_rank):
        assert plot(study, ["alpha", "model.hidden"]).data
    assert plots.plot_param_importances(study).data
    with pytest.raises(sweeps.InputError, match="'fixmatch' is not searched"):
        sweeps.study(swept, method="fixmatch")


def test_a_loaded_model_predicts_and_lends_its_network(swept, tmp_path):
    model, rows = sweeps.load(shutil.copytree(swept.folder / "best", tmp_path / "best")), frame()
    found = model.predict(rows)
    assert found == sweeps.predict(swept, rows)
    logits = torch.cat([model.module(*batch) for batch in model.batches(rows)])
    odds = (logits[:, 1] - logits[:, 0]).detach().numpy()
    probability = found["probability_1"].to_numpy().astype(float)
    assert np.corrcoef(odds, np.log(probability / found["probability_0"].to_numpy()))[0, 1] > 0.999
    with pytest.raises(sweeps.InputError, match="The DataFrame: no column 'kind'"):
        model.predict(rows.drop(columns="kind"))
