"""Whole sweeps on encoders, on a real Ray."""

import json
import signal
import subprocess
import sys

import psutil
import pytest
import yaml

import sweeps
from tests.helpers import samples
from tests.helpers.encoders import data_for
from tests.helpers.sweeps import COMMAND, QUICK, semisweep, spec_file, table_of, wait_until
from tests.helpers.without_ray import without_ray


@pytest.mark.slow
def test_a_list_of_encoders_is_searched_and_a_second_sweep_encodes_nothing(tiny, tmp_path, home):
    encoders = [tiny("dinov2"), tiny("resnet")]
    search = {"trials": 8, "sampler": "random", "baselines": ["supervised"]}
    search["simple_models"] = ["linear"]
    data = data_for("image", tmp_path / "shapes")
    spec = spec_file(tmp_path, data=data, model={"encoder": encoders}, search=search)
    assert sweeps.check(spec).encoding == dict.fromkeys(encoders, 60)
    first = semisweep("run", spec, "--out", tmp_path / "out")
    assert first.returncode == 0, first.stderr
    trials = table_of(tmp_path / "out")
    assert {(t["state"], t["model.encoder"]) for t in trials} == {("complete", e) for e in encoders}
    config = yaml.safe_load((tmp_path / "out/best/config.yaml").read_text())
    assert len(config["revisions"][config["model"]["encoder"]]) == 40
    assert len(sweeps.predict(tmp_path / "out", data["source"])) == 60

    pieces = {path: path.stat().st_mtime_ns for path in home.glob("cache/encodings/*/*")}
    changes = {"data.labeled": 18, "model.encoder": encoders[1], "search.trials": 1}
    with without_ray():
        again = sweeps.run(spec, overrides=changes, quiet=True)
    assert "model.encoder" not in table_of(again.folder)[0]
    assert pieces == {path: path.stat().st_mtime_ns for path in home.glob("cache/encodings/*/*")}


@pytest.mark.slow
def test_encoding_outlives_a_killed_worker_and_a_stop(tiny, tmp_path, home):
    files = samples.pictures(3200, 48)
    names, contents = zip(*((name, samples.png(pixels)) for name, pixels in files), strict=True)
    source = samples.hugging_face(tmp_path / "shapes.parquet", "image", contents, label=names)
    data, out = {"source": str(source), "labeled": 30}, tmp_path / "out"
    spec = spec_file(tmp_path, data=data, model={"encoder": tiny("vit")})

    def pieces():
        return len([*home.glob("cache/encodings/*/*.npy")])

    with psutil.Popen([*COMMAND, "run", spec, "--out", out]) as driver:
        wait_until(pieces)
        family = driver.children(recursive=True)
        [worker] = [child for child in family if "ray::_Worker" in " ".join(child.cmdline())]
        worker.kill()
        done = pieces()
        wait_until(lambda: pieces() > done + 2)
        driver.send_signal(signal.SIGINT)
        assert driver.wait(30) == 130
    assert "another takes over" in (out / "log.txt").read_text()
    assert pieces() < 100
    assert sweeps.resume(out, quiet=True).best.test < 0.2
    assert pieces() == 100  # This is 3,200 in pieces of 32, with none twice.


@pytest.mark.slow
def test_tables_and_help_never_import_transformers(tmp_path, monkeypatch):
    (tmp_path / "transformers.py").write_text("raise SystemExit('it was imported')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert subprocess.run([sys.executable, "-c", "import transformers"]).returncode
    (tmp_path / "spec.yaml").write_text(
        json.dumps({k: v for k, v in QUICK.items() if k != "model"})
    )
    out = tmp_path / "out"
    for command in (
        ["--help"],
        ["run", tmp_path / "spec.yaml", "--out", out],
        ["predict", out, "digits", "--out", tmp_path / "out.csv"],
    ):
        result = semisweep(*command, ray=command[0] != "run")
        assert result.returncode == 0, result.stderr
