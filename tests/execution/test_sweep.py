"""Whole sweeps, on a real Ray with a real MLflow store."""

import html
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import urllib.request
from collections import Counter

import psutil
import pytest
import torch
from safetensors.torch import load_file

import sweeps
from sweeps.spec.loading import load_spec
from sweeps.spec.preparing import prepare
from tests.helpers.sweeps import (
    ALL_CORES,
    COMMAND,
    QUICK,
    mlflow_runs,
    semisweep,
    spec_file,
    summary_of,
    sweep_here,
    table_of,
    wait_until,
)
from tests.helpers.training import CPU, job_of, pack_of
from tests.helpers.without_ray import without_ray
from trainables.tasks.task import Task


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    root = tmp_path_factory.mktemp("finished")
    environment = os.environ | {"SEMISWEEP_HOME": str(root / "home"), "MLFLOW_TRACKING_URI": ""}
    (root / "transformers.py").write_text("raise SystemExit('a table needs no transformers')")
    environment["PYTHONPATH"] = str(root)
    spec = spec_file(root, name="it's (a) sweep @ 5%", resources=ALL_CORES)
    result = semisweep("run", spec, "--out", root / "out", env=environment)
    assert result.returncode == 0, result.stderr
    return root / "out", root / "home", result


@pytest.fixture
def folder(finished, monkeypatch):
    monkeypatch.setenv("SEMISWEEP_HOME", str(finished[1]))
    return finished[0]


def test_the_output_names_the_winner_and_has_none_of_rays_noise(finished):
    folder, _, result = finished
    assert result.stderr == ""
    assert f"Winner: trial {summary_of(folder)['best']['trial']} of bl-just\n" in result.stdout
    assert "semisweep ui" in result.stdout
    for text in (result.stdout, (folder / "report.html").read_text()):
        assert "0 (178), 1 (182)" in text and "pixel_0, pixel_2" in text
    assert not any(noise in result.stdout for noise in ("\x1b", "INFO", "Trainable", "Tune"))


def test_the_folders_files_agree(folder):
    summary, trials, points = summary_of(folder), table_of(folder), table_of(folder, "metrics")
    assert (summary["status"], summary["trials"]) == (
        "finished",
        {"complete": 8, "pruned": 0, "failed": 0},
    )
    best = summary["best"]
    assert best["validation"] == min(trial["value"] for trial in trials)
    assert best["test_interval"][0] < best["test"] < best["test_interval"][1]
    for trial in trials:
        assert trial["steps"] == trial["n1"] + 2 * trial["n2"] + trial["n3"]
        end = {"trial": trial["trial"], "epoch": 3, "name": "validation", "value": trial["value"]}
        assert end in points
    assert load_spec(folder / "best/config.yaml").params == best["params"]


def assert_weights_score(folder, validation, test):
    prepared = prepare(load_spec(folder / "best/config.yaml"))
    data, spec = prepared.dataset, prepared.spec
    network = pack_of(job_of(spec.method, spec.params, model=spec.model), Task(data, CPU)).network
    network.load_state_dict(load_file(folder / "best/weights.safetensors"))
    for split, reported in ((data.validation, validation), (data.test, test)):
        predicted = network.eval()(torch.from_numpy(data.inputs[split.rows])).argmax(1).numpy()
        assert (predicted != split.labels).mean() == pytest.approx(reported)


def test_the_exported_weights_give_the_reported_scores(folder):
    best = summary_of(folder)["best"]
    assert_weights_score(folder, best["validation"], best["test_exported"])


def test_mlflow_has_a_child_run_with_curves_for_each_trial(folder):
    client, parent, children = mlflow_runs(folder)
    assert parent.info.status == "FINISHED"
    assert parent.data.metrics["test"] == summary_of(folder)["best"]["test"]
    assert {"spec.yaml", "best"} <= {
        item.path for item in client.list_artifacts(parent.info.run_id)
    }
    logged, of_summary = [], {name for name in parent.data.metrics if name.startswith("summary_")}
    for trial in table_of(folder):
        run = children[trial["trial"]]
        assert (run.info.status, float(run.data.params["alpha"])) == ("FINISHED", trial["alpha"])
        for name in run.data.metrics.keys() - {"test", "search_score"} - of_summary:
            history = client.get_metric_history(run.info.run_id, name)
            logged += [(trial["trial"], point.step, name, point.value) for point in history]
    assert sorted(logged) == sorted(tuple(point.values()) for point in table_of(folder, "metrics"))


@pytest.mark.slow
def test_ui_serves_the_sweeps_runs(folder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert semisweep("ui", "--port", port).returncode == 2
    url = f"http://127.0.0.1:{port}"

    def answers():
        try:
            return b"MLflow" in urllib.request.urlopen(url, timeout=5).read()
        except OSError:
            return False

    with subprocess.Popen([*COMMAND, "ui", "--port", str(port)], start_new_session=True) as server:
        try:
            wait_until(answers)
            assert len(mlflow_runs(folder, url)[2]) == 8
        finally:
            os.killpg(server.pid, signal.SIGTERM)


def test_a_copy_goes_on_as_a_new_sweep_and_leaves_the_originals_runs_alone(folder, tmp_path):
    copy = sweeps.resume(shutil.copytree(folder, tmp_path / "copy"), quiet=True)
    assert copy.id != summary_of(folder)["id"]
    assert copy.mlflow_run_id not in (None, summary_of(folder)["mlflow_run_id"])
    sweeps.delete(copy.folder)
    sweeps.delete(shutil.copytree(folder, tmp_path / "another"))
    _, parent, children = mlflow_runs(folder)
    assert (parent.info.lifecycle_stage, len(children)) == ("active", 8)


def test_an_occupied_out_is_refused_and_untouched(folder, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").write_text("keep")
    for out, message in ((tmp_path / "mine", "holds something else"), (folder, "semisweep resume")):
        before = {path: path.stat().st_mtime_ns for path in out.rglob("*")}
        result = semisweep("run", "digits-bl-just", "--out", out)
        assert (result.returncode, message in result.stderr) == (2, True)
        assert {path: path.stat().st_mtime_ns for path in out.rglob("*")} == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"overrides": {"params.n1.high": 5}}, "params.n1: was"),
        ({"overrides": {"data.labeled": 60}}, "labeled rows: was 50, is now 60"),
        ({"trials": 3}, "already has 8"),
    ],
)
def test_resuming_with_changes_is_refused(folder, change, message):
    before = (folder / "spec.yaml").read_text()
    with pytest.raises(sweeps.InputError, match=message):
        sweeps.resume(summary_of(folder)["id"], **change)
    assert (folder / "spec.yaml").read_text() == before


def test_bad_data_exits_2_and_leaves_nothing(tmp_path, home):
    result = semisweep("run", "digits-bl-just", "--set", f"data.source={tmp_path}/gone.csv")
    assert (result.returncode, result.stderr) == (2, f"error: {tmp_path}/gone.csv: no such file.\n")
    assert not home.exists()


def test_check_shows_splits_space_and_time(home):
    plan = json.loads(semisweep("check", "digits-meta-semi", "--json").stdout)
    assert plan["splits"] == {"labeled": 50, "unlabeled": 1288, "validation": 100, "test": 359}
    assert "beta" in plan["searched"]
    assert plan["estimated_seconds"] > 8  # starting Ray is a fixed 8 s, and training comes on top
    assert not home.exists()


@pytest.mark.slow
def test_python_callers_run_and_extend_in_one_process(capsys):
    environment, handler = dict(os.environ), signal.getsignal(signal.SIGTERM)
    wild = {"method": "meta-semi", "params": {"epochs": 2, "lr": [0.1, 1e30]}}
    first = sweeps.run(QUICK | wild, overrides={"search.sampler": "random"}, quiet=True)
    before = table_of(first.folder)
    with without_ray():
        second = sweeps.resume("sweep", trials=12, quiet=True)
    trials = table_of(second.folder)
    assert (len(trials), trials[:8], second.mlflow_run_id) == (12, before, first.mlflow_run_id)
    assert {(t["lr"], t["state"]) for t in trials} == {(0.1, "complete"), (1e30, "failed")}
    _, _, children = mlflow_runs(second.folder)
    for trial in trials:
        run = children[trial["trial"]]
        assert run.info.status == {"complete": "FINISHED", "failed": "FAILED"}[trial["state"]]
        assert run.data.tags.get("reason") == trial["reason"]
    assert capsys.readouterr().out == ""
    assert (signal.getsignal(signal.SIGTERM), os.environ["HOME"]) == (handler, environment["HOME"])


def test_no_usable_trial_exits_1_with_the_reason(tmp_path):
    spec = spec_file(tmp_path, model={"batch_norm": True}, params={"labeled_batch": 1})
    result = semisweep(
        "run", spec, "--out", tmp_path / "out", "--set", "search.trials=200", ray=False
    )
    assert result.returncode == 1
    assert "all raised ValueError: Expected more than 1 value per channel" in result.stderr
    assert summary_of(tmp_path / "out")["trials"]["failed"] <= 4 * 16  # a few packs
    assert mlflow_runs(tmp_path / "out")[1].info.status == "FAILED"


@pytest.mark.parametrize(
    "ending",
    [
        *(pytest.param(s, marks=pytest.mark.slow) for s in (signal.SIGINT, signal.SIGTERM)),
        signal.SIGKILL,
    ],
)
def test_an_interrupted_sweep_resumes_with_nothing_lost(tmp_path, ending):
    out, journal = tmp_path / "out", tmp_path / "out/journal.log"
    spec = spec_file(
        tmp_path,
        params={"epochs": 40, "n1": 1, "n2": 8},
        search={"trials": 6},
        resources={"pack": 2, "workers": 2 if ending == signal.SIGKILL else 1},
    )
    with psutil.Popen([*COMMAND, "run", spec, "--out", out], start_new_session=True) as driver:
        wait_until(lambda: journal.exists() and b'"state":1' in journal.read_bytes())
        family = driver.children(recursive=True)
        addresses = [c.laddr.ip for p in family if p.is_running() for c in p.net_connections()]
        os.killpg(driver.pid, ending) if ending == signal.SIGINT else driver.send_signal(ending)
        assert driver.wait(30) == (-ending if ending == signal.SIGKILL else 130)
    assert {address.removeprefix("::ffff:") for address in addresses} == {"127.0.0.1"}
    before = []
    if ending != signal.SIGKILL:
        before = [trial for trial in table_of(out) if trial["state"] == "complete"]
        _, parent, children = mlflow_runs(out)
        assert (summary_of(out)["status"], parent.info.status) == ("stopped", "KILLED")
        best = summary_of(out)["best"]
        assert (best["test"], parent.data.metrics["validation"]) == (None, best["validation"])
        assert children[best["trial"]].info.run_name.endswith("(leading)")
        for trial in table_of(out):
            status = {"complete": "FINISHED", "stopped": "KILLED"}[trial["state"]]
            assert children[trial["trial"]].info.status == status

    assert semisweep("resume", out, ray=False).returncode == 0
    trials = table_of(out)
    assert [trial["state"] for trial in trials] == ["complete"] * 6
    assert all(trial in trials for trial in before) and (before or ending == signal.SIGKILL)
    client, _, children = mlflow_runs(out)
    assert [run.info.status for run in children.values()] == ["FINISHED"] * 6
    labels = [run.info.run_name.partition(" ")[2] for run in children.values()]
    assert sorted(labels) == [""] * 5 + ["(winner)"]
    for run in children.values():
        steps = [point.step for point in client.get_metric_history(run.info.run_id, "validation")]
        assert sorted(steps) == list(range(1, 42))
    wait_until(lambda: not any(p.is_running() and p.status() != "zombie" for p in family))


def test_a_sweep_on_every_label_is_tracked_and_can_be_extended(tmp_path, no_ray):
    search = {"trials": 2, "confirm": {"top": 1, "seeds": 2, "folds": 2}, "metric": "log_loss"}
    spec = QUICK | {"data": {"source": "digits", "labeled": 50, "refit": True}}
    spec["search"] = search | {"simple_models": ["linear", "forest"]}
    first = sweeps.run(spec, out=tmp_path / "out", quiet=True)
    _, parent, children = mlflow_runs(first.folder)
    assert parent.data.metrics["export_log_loss"] == first.export.test
    assert parent.data.metrics["test_forest"] == first.simple_models["forest"].test
    final = children[first.best.exported_trial].data
    assert (final.metrics["test"], "validation" in final.metrics) == (
        first.best.test_exported,
        False,
    )
    fitted = (first.folder / "checkpoints/forest.safetensors").stat().st_mtime_ns
    more = sweeps.resume(first.folder, trials=6, quiet=True)
    assert (first.folder / "checkpoints/forest.safetensors").stat().st_mtime_ns == fitted
    client, parent, children = mlflow_runs(first.folder)
    assert (parent.data.metrics["trials_complete"], parent.data.metrics["test"]) == (
        6,
        more.best.test,
    )
    assert html.unescape(parent.data.tags["mlflow.note.content"]).startswith(more.verdict)
    assert more.best.trial != first.best.trial
    former, winner = children[first.best.trial], children[more.best.trial]
    assert winner.data.metrics["summary_validation"] == more.best.validation
    assert not {"winner", "mlflow.note.content"} & former.data.tags.keys()
    assert former.info.run_name == f"bl-just-{first.best.trial} (finalist)"
    for name in ("test", "summary_validation"):
        found = client.search_runs([parent.info.experiment_id], f"metrics.{name} >= 0")
        scored = {run.data.tags.get("semisweep.trial") for run in found}
        assert str(more.best.trial) in scored
        assert not {str(first.best.trial), str(first.best.exported_trial)} & scored
    assert sweeps.train(more.folder, out=tmp_path / "again", quiet=True).test == pytest.approx(
        more.export.test, abs=1e-3
    )


def test_the_default_search_prunes_confirms_and_gives_a_verdict(tmp_path, monkeypatch, capsys):
    # An idle worker must be released when the last job ends, and not by this timeout.
    monkeypatch.setattr("sweeps.execution.tune_bridge._WARM_SECONDS", 1e9)
    spec = spec_file(tmp_path, params={"epochs": 9, "n2": 4}, resources=ALL_CORES)
    out = tmp_path / "out"
    sweeps.run(spec, out=out, overrides={"search": {"trials": 16, "time_limit": "1h"}})
    summary, trials, shown = summary_of(out), table_of(out), capsys.readouterr()
    assert (shown.err, sum(summary["trials"].values())) == ("", 16)
    assert " ".join(shown.out.split()).endswith(summary["verdict"])
    assert Counter((t["method"], t["role"]) for t in trials) == {
        (method, role): count
        for method in ("bl-just", "supervised")
        for role, count in (("search", 16), ("confirm", 9))
    }
    best = summary["best"]
    runs = [t for t in trials if t["role"] == "confirm" and t["parent"] == best["trial"]]
    assert best["validation"] == pytest.approx(sum(run["value"] for run in runs) / 3)
    shutil.rmtree(out / "best")
    sweeps.export(out, method="bl-just", out=out / "best")
    assert load_spec(out / "best/config.yaml").seed == runs[0]["seed"] == 1
    assert_weights_score(out, runs[0]["value"], best["test_exported"])
    _, parent, children = mlflow_runs(out)
    assert (
        html.unescape(parent.data.tags["mlflow.note.content"]).split("\n\n")[0]
        == summary["verdict"]
    )
    assert {(t["state"], children[t["trial"]].info.status) for t in trials} == {
        ("complete", "FINISHED"),
        ("pruned", "KILLED"),
    }
    assert len(list((out / "checkpoints").glob("[0-9]*"))) <= 12

    again = sweep_here(tmp_path / "again", out / "best/config.yaml")
    assert again.best.test == pytest.approx(best["test_exported"], abs=0.01)


@pytest.mark.slow
def test_a_killed_workers_trials_go_on(tmp_path):
    out, journal = tmp_path / "out", tmp_path / "out/journal.log"
    resources = {"workers": 1, "pack": 2}
    params = {"epochs": 80, "n1": 1, "n2": 8}
    spec = spec_file(tmp_path, params=params, search={"trials": 2}, resources=resources)
    with psutil.Popen([*COMMAND, "run", spec, "--out", out]) as driver:
        wait_until(lambda: journal.exists() and b"epoch 1" in journal.read_bytes())
        family = driver.children(recursive=True)
        [worker] = [child for child in family if "Trainable" in " ".join(child.cmdline())]
        worker.kill()
        assert driver.wait(120) == 0
    assert "its worker process has died" in (out / "log.txt").read_text()
    assert [trial["state"] for trial in table_of(out)] == ["complete"] * 2
    assert sum(point["name"] == "validation" for point in table_of(out, "metrics")) == 2 * 81


STICKY = """
import os, pathlib, ray
from trainables.methods.bl_just import BlJust

broken = False


class Sticky(BlJust):
    def train_epoch(self, pack, task, epoch):
        global broken
        assert "hunter2" not in str(ray.get_runtime_context().runtime_env)
        mark = pathlib.Path(os.environ["SEMISWEEP_HOME"], "struck")
        if epoch == 2 and not mark.exists():
            mark.touch()
            broken = True
        if broken:
            raise RuntimeError("CUDA error: device-side assert triggered")
        super().train_epoch(pack, task, epoch)
"""


@pytest.mark.slow
def test_a_worker_with_a_broken_gpu_is_replaced_and_none_is_sent_aws_keys(tmp_path):
    (tmp_path / "sticky.py").write_text(STICKY)
    spec = spec_file(tmp_path, method="sticky:Sticky", resources={"workers": 1, "pack": 4})
    variables = os.environ | {"AWS_SECRET_ACCESS_KEY": "hunter2"}
    result = semisweep("run", spec, "--out", tmp_path / "out", env=variables)
    assert summary_of(tmp_path / "out")["trials"] == {"complete": 8, "pruned": 0, "failed": 0}
    assert "The GPU failed: RuntimeError: CUDA error" in result.stderr


@pytest.mark.slow
def test_workers_that_cannot_start_fail_the_sweep_and_no_trial(tmp_path):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/torch.py").write_text("raise ImportError('a broken install')")
    arguments = ("run", spec_file(tmp_path, resources={"workers": 1}), "--out", tmp_path / "out")
    result = semisweep(*arguments, env=os.environ | {"PYTHONPATH": str(tmp_path / "broken")})
    assert result.returncode == 1
    assert "No worker can start: ImportError: a broken install" in result.stderr
    assert {trial["state"] for trial in table_of(tmp_path / "out")} == {"stopped"}


def test_without_posix_signals_it_says_to_use_wsl():
    code = "import signal; del signal.SIGHUP; from sweeps.cli import main; main()"
    command = [sys.executable, "-c", code, "run", "digits-bl-just"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, "run it in WSL" in result.stderr) == (2, True), result.stderr


def test_a_running_sweep_cannot_be_resumed(folder):
    from sweeps.store.folder import Folder

    with Folder(folder).locked():
        result = semisweep("resume", folder)
    assert (result.returncode, "already running" in result.stderr) == (2, True)


@pytest.mark.slow
def test_with_mlflow_down_training_goes_on_and_resume_sends_the_rest(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        uri = f"http://me:hunter2@127.0.0.1:{deaf.getsockname()[1]}"
        arguments = ("run", spec_file(tmp_path), "--out", tmp_path / "out")
        result = semisweep(*arguments, ray=False, env=os.environ | {"MLFLOW_TRACKING_URI": uri})
    assert (result.returncode, result.stderr.count("warning: MLflow")) == (0, 1)
    assert "hunter2" not in result.stdout + result.stderr
    assert semisweep("resume", tmp_path / "out").returncode == 0
    assert len(mlflow_runs(tmp_path / "out")[2]) == 8


@pytest.mark.slow
@pytest.mark.parametrize("method", ["bl-just", "meta-semi"])
def test_letter_with_520_labels(real_data, method, tmp_path):
    data = {
        "source": real_data("letter/letter-recognition.csv"),
        "target": "Letter",
        "labeled": 520,
    }
    spec = {"method": method, "data": data, "params": {"epochs": 4}, "search": QUICK["search"]}
    assert sweep_here(tmp_path / "out", spec, {"search.trials": 4}).best.test < 0.3  # chance: 0.96
