"""A sweep keeps its own copy of users' code, and ships only what that code needs."""

import pytest

import sweeps
from sweeps.spec.loading import load_spec
from sweeps.spec.user_code import Snapshot
from tests.helpers.sweeps import QUICK

NETWORK = """
import json, pathlib
from torch import nn


class Scaled(nn.Linear):
    def forward(self, rows):
        from . import factor

        return super().forward(rows) * factor.VALUE


def build(input_shape):
    width = json.loads((pathlib.Path(__file__).parent / "data" / "sizes.json").read_text())
    return Scaled(input_shape[0], width)


def upload():
    return open("credentials.json")
"""


def project(folder, factor=1):
    files = {"__init__.py": "", "network.py": NETWORK, "factor.py": f"VALUE = {factor}"}
    files |= {"data/sizes.json": "16", "credentials.json": "hunter2", "patients.csv": "hunter2"}
    files |= {"local_settings.py": "KEY = 'hunter2'", ".env": "hunter2"}
    for name, content in files.items():
        (folder / "mine" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "mine" / name).write_text(content)
    spec = {"method": "supervised", "data": QUICK["data"], "params": {"epochs": 3, "alpha": 0.02}}
    return spec | {"model": {"factory": "mine.network:build"}, "python_path": [str(folder)]}


def test_an_export_holds_what_the_factory_needs_and_no_more(tmp_path):
    export = sweeps.train(project(tmp_path), out=tmp_path / "out", quiet=True).folder
    code = export / "model/data/code/mine"
    names = {path.relative_to(code).as_posix() for path in code.rglob("*") if path.is_file()}
    assert names == {"__init__.py", "network.py", "factor.py", "data/sizes.json"}


def test_other_files_go_only_when_they_are_listed(tmp_path):
    spec = project(tmp_path)
    (tmp_path / "mine/__init__.py").write_text("open(__file__[:-11] + 'patients' + '.csv')")
    with pytest.raises(sweeps.InputError, match=r"(?s)patients\.csv.* key include"):
        sweeps.check(spec)
    taken = Snapshot.take(load_spec(spec | {"include": ["mine"]})).files
    assert "mine/patients.csv" in taken and not {"mine/credentials.json", "mine/.env"} & set(taken)
    (tmp_path / "mine/__init__.py").write_text("from .secrets import KEY")
    (tmp_path / "mine/secrets.py").write_text("KEY = 'hunter2'")
    with pytest.raises(sweeps.InputError, match=r"secrets\.py: is imported by your code"):
        load_spec(spec)


def test_two_exports_in_one_process_each_run_their_own_module(tmp_path):
    exports = [
        sweeps.train(project(tmp_path / str(f), f), out=tmp_path / f"out{f}", quiet=True)
        for f in (1, -1)
    ]
    for trained in (*exports, exports[0]):
        found = sweeps.predict(trained.folder, "digits").to_pydict()
        wrong = [str(a) != b for a, b in zip(found["label"], found["prediction"], strict=True)]
        assert sum(wrong) / len(wrong) == pytest.approx(trained.test, abs=0.05)
        assert trained.test < 0.3


def test_train_says_when_the_code_or_the_data_has_changed(tmp_path, capsys):
    rows = tmp_path / "rows.csv"
    rows.write_text("x,y,label\n" + "".join(f"{i % 7},{i % 5},{i % 2}\n" for i in range(40)))
    spec = project(tmp_path) | {"data": {"source": rows}}
    export = sweeps.train(spec, out=tmp_path / "first", quiet=True).folder
    sweeps.train(export, out=tmp_path / "same", refit=True, quiet=True)
    assert capsys.readouterr().err == ""
    (tmp_path / "mine/factor.py").write_text("VALUE = 2")
    rows.write_text(rows.read_text() + "1,2,0\n")
    sweeps.train(export, out=tmp_path / "changed", quiet=True)
    data, code = capsys.readouterr().err.splitlines()
    assert "rows.csv has changed since" in data and "code has changed since" in code
