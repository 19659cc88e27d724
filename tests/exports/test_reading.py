"""An export reads new inputs as training read its own, by every route."""

import io
import json

import numpy as np
import pandas
import pytest
from mlflow import pyfunc
from mlflow.exceptions import MlflowException
from mlflow.pyfunc.scoring_server import invocations

import sweeps
from tests.helpers import samples
from tests.helpers.sweeps import semisweep
from trainables.data import delimited

PARAMS = {"epochs": 3, "n2": 30, "alpha": 0.02, "noise": 0.05}


def trained(tmp_path, lines, **data):
    (tmp_path / "rows.csv").write_text("\n".join(lines), data.get("encoding", "utf-8"))
    spec = {"method": "supervised", "data": {"source": tmp_path / "rows.csv"} | data}
    return sweeps.train(spec | {"params": PARAMS}, out=tmp_path / "export", quiet=True).folder


def predicted(export, content, name="new.csv", encoding="utf-8"):
    (export.parent / name).write_text(content, encoding)
    return sweeps.predict(export, export.parent / name)["prediction"].to_pylist()


def served(model, content, kind):
    answer = invocations(content, kind, model, model.metadata.get_input_schema())
    return [row["prediction"] for row in json.loads(answer.response)["predictions"]]


def test_the_decimal_mark_of_training_is_kept(tmp_path, monkeypatch):
    amounts = np.random.default_rng(0).integers(1000, 3000, 300)
    rows = [
        f"{a // 1000}.{a % 1000:03}\t{a % 7},5\t{'high' if a > 2000 else 'low'}" for a in amounts
    ]
    export = trained(tmp_path, ["amount\trate\tlabel", *rows], decimal=",")
    content, expected = "amount,rate\n2.900,3\n1.100,4\n", ["high", "low"]
    assert predicted(export, content) == expected
    assert predicted(export, 'amount,rate\n"2,900",3.5\n1100.0,4\n') == expected
    assert predicted(export, '{"amount": 2.125, "rate": 3}', "new.jsonl") == ["low"]
    model = pyfunc.load_model(export / "model")
    assert served(model, content, "text/csv") == expected
    records = [{"amount": "2.900", "rate": 3.125}, {"amount": 1100, "rate": "4,5"}]
    assert served(model, json.dumps({"dataframe_records": records}), "application/json") == expected
    with pytest.raises(MlflowException, match="float64"):  # pandas has made it 2.9
        model.predict(pandas.read_csv(io.StringIO(content)))
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 64)
    with pytest.raises(sweeps.InputError, match=r"row 42: .* decimal commas"):
        predicted(export, content + "2.900,3\n" * 38 + "2900.5,3\n")


def test_codes_that_look_like_numbers_mean_the_same_by_every_route(tmp_path):
    codes = {"01": "a", "02": "b", "X9": "c", "Y9": "c", "1.10": "b", "7": "a", "07": "b"}
    export = trained(
        tmp_path,
        ["branch,label", *[f"{k},{v}" for k, v in codes.items()] * 30],
        categorical="branch",
    )
    content, model = "branch\n01\n02\n", pyfunc.load_model(export / "model")
    assert predicted(export, content) == predicted(export, "branch\n1\n2\n") == ["a", "b"]
    assert list(model.predict(pandas.read_csv(io.StringIO(content)))["prediction"]) == ["a", "b"]
    assert served(model, "branch\n01\n1.10\n", "text/csv") == ["a", "b"]
    request = json.dumps({"dataframe_records": [{"branch": code} for code in ("01", 2, "X9")]})
    assert served(model, request, "application/json") == ["a", "b", "c"]
    assert predicted(export, "branch\n7\n07\n") == ["a", "b"]
    with pytest.raises(sweeps.InputError, match="7 in column 'branch' could be the code"):
        model.predict(pandas.DataFrame({"branch": [7]}))


def test_every_row_is_predicted_in_the_encoding_of_training(tmp_path):
    kinds = {"grün": "a", "None": "b", "average": "c"}
    rows = [f"{kind},{i % 5},{label}" for i in range(30) for kind, label in kinds.items()]
    export = trained(tmp_path, ["quality,x,label", *rows], encoding="cp1252")
    content = "quality,x\ngrün,1\nNone,2\naverage,3\n"
    assert predicted(export, content, encoding="cp1252") == ["a", "b", "c"]
    with pytest.raises(sweeps.InputError, match="keep_default_na"):
        pyfunc.load_model(export / "model").predict(pandas.read_csv(io.StringIO(content)))
    (tmp_path / "new.csv").write_text("quality,x\nnew,1\nnewer,1\n,1\n")
    result = semisweep("predict", export, tmp_path / "new.csv", "--out", tmp_path / "out.csv")
    assert result.stderr.startswith("warning: 2 cell(s) held a category that training never saw")


def test_every_image_is_predicted_or_the_folder_is_refused(tmp_path):
    folder = samples.picture_folder(tmp_path / "shapes")
    spec = {"method": "supervised", "data": {"source": folder}, "params": {"epochs": 1, "n2": 1}}
    export = sweeps.train(
        spec | {"model": {"name": "cnn"}}, out=tmp_path / "export", quiet=True
    ).folder
    (folder / "blob/20.png").rename(folder / "blob/20.jfif")
    (folder / "README").write_text("Shapes")
    assert len(sweeps.predict(export, folder)) == 60
    for name in ("blob/photo.heic", "blob/no-suffix"):
        (folder / name).write_text("?")
    with pytest.raises(sweeps.InputError, match=r"(?s)no-suffix.*photo\.heic.*2 such files"):
        sweeps.predict(export, folder)


def test_a_column_of_many_values_is_learnt_under_the_default_noise(tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.choice(["a", "b"], 200)
    rows = [f"s{shop},{labels[shop]}" for shop in rng.integers(200, size=3000)]
    (tmp_path / "rows.csv").write_text("\n".join(["shop,label", *rows]))
    spec = {"method": "supervised", "data": {"source": tmp_path / "rows.csv"}}
    assert sweeps.train(spec, out=tmp_path / "export", quiet=True).test < 0.02
