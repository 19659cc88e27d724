"""Whole sweeps on a GPU, through a real Ray."""

import json
import subprocess

import psutil
import pytest

import sweeps
from tests.helpers.encoders import data_for
from tests.helpers.sweeps import (
    COMMAND,
    mlflow_runs,
    semisweep,
    spec_file,
    summary_of,
    table_of,
    wait_until,
)

pytestmark = pytest.mark.gpu
HALVES = {"workers": 2, "gpus_per_worker": 0.5}


@pytest.fixture(autouse=True)
def _whole_stack():
    for name in ("ray", "optuna", "mlflow"):
        pytest.importorskip(name)


def workers_on_the_gpu(driver):
    found = []
    for child in driver.children(recursive=True):
        try:
            files = [file.path for file in child.memory_maps()]
            if "PackTrainable" in " ".join(child.cmdline()) and "/dev/nvidiactl" in files:
                found.append(child)
        except psutil.Error:
            continue
    return found


@pytest.mark.parametrize("encoder", [None, "frozen", "finetuned"])
def test_two_workers_share_a_gpu_and_one_is_killed(tiny, tmp_path, encoder):
    out, source = tmp_path / "out", "digits"
    search = {"trials": 8, "confirm": {"top": 1, "seeds": 2}, "baselines": ["supervised"]}
    changes = {"params": {"epochs": 8}}
    if encoder:
        data = data_for("image", tmp_path / "shapes")
        model = {"encoder": tiny("dinov2"), "finetune": int(encoder == "finetuned")}
        source, changes = data["source"], changes | {"data": data, "model": model}
    spec = spec_file(tmp_path, search=search, resources=HALVES, **changes)
    command = [*COMMAND, "run", spec, "--out", out]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as driver:
        wait_until(lambda: driver.poll() is not None or len(workers_on_the_gpu(driver)) == 2)
        workers_on_the_gpu(driver)[0].kill()
        shown = driver.communicate(timeout=300)[0]
    assert driver.returncode == 0
    assert "2 workers with 0.5 GPU" in shown
    assert "A worker was lost" in (out / "log.txt").read_text()
    trials, summary = table_of(out), summary_of(out)
    assert {trial["state"] for trial in trials} == {"complete"}
    assert summary["export"]["test"] < 0.3
    assert {run.info.status for run in mlflow_runs(out)[2].values()} == {"FINISHED"}
    assert len(mlflow_runs(out)[2]) == len(trials)
    assert len(sweeps.predict(out, source)) == (60 if encoder else 1797)


def test_a_device_side_assert_fails_only_the_trials_that_cause_it(tmp_path):
    model = {"factory": "tests.helpers.user_code:Indexing", "index": 0}
    spec = {
        "method": "supervised",
        "data": {"source": "digits", "labeled": 50},
        "model": model,
        "params": {"epochs": 2, "model.index": [0, 1, 1000]},
        "search": {"trials": 3, "sampler": "grid", "confirm": False, "baselines": []},
        "resources": HALVES,
    }
    (tmp_path / "spec.yaml").write_text(json.dumps(spec))
    result = semisweep("run", tmp_path / "spec.yaml", "--out", tmp_path / "out")
    assert result.returncode == 0, result.stderr
    states = {trial["model.index"]: trial["state"] for trial in table_of(tmp_path / "out")}
    assert states == {0: "complete", 1: "complete", 1000: "failed"}
    assert len(sweeps.predict(tmp_path / "out", "digits")) == 1797
