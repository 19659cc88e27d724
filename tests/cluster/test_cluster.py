"""Submitted sweeps, on the Compose stack's real parts and a Ray cluster of several nodes.

The nodes have homes of their own, and the head has no cores, so all training is remote.
"""

import json
import os
import re
import shutil
from contextlib import ExitStack
from urllib.parse import urlsplit

import pandas
import pyarrow.parquet
import pytest
import requests
from mlflow.entities import ViewType

import sweeps
from sweeps.cluster import bundle
from sweeps.cluster.jobs_api import Cluster
from tests.helpers import samples
from tests.helpers.encoders import data_for
from tests.helpers.stack import ROOT, SERVICES, RayCluster, Servers, missing_servers
from tests.helpers.sweeps import QUICK, mlflow_runs, semisweep, spec_file, sweep_here, wait_until
from tests.helpers.tunnels import tunnel

pytestmark = pytest.mark.skipif(
    bool(missing_servers()), reason=f"needs {missing_servers()}, which .ci/run installs"
)
OWN_MODEL = """
from torch import nn


def build(input_shape):
    from widths import WIDTH

    return nn.Sequential(nn.Flatten(), nn.LazyLinear(WIDTH), nn.ReLU())
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with ExitStack() as exits:
        servers = exits.enter_context(Servers())
        cluster = exits.enter_context(
            RayCluster(tmp_path_factory.mktemp("ray"), servers.variables("head"))
        )
        cluster.add_node("first", num_cpus=1)
        servers.wait_for_mlflow()
        yield servers, cluster


@pytest.fixture
def cluster(stack, monkeypatch):
    servers, cluster = stack
    monkeypatch.setenv("RAY_AUTH_TOKEN", cluster.token)
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "admin")
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", servers.secret("cluster/mlflow_password"))
    return cluster


def succeeds(*arguments):
    result = semisweep(*arguments)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def journal(cluster, sweep):
    path = cluster.folder / "head/sweeps" / sweep / "journal.log"
    return path.read_text() if path.exists() else ""


def training(cluster, sweep):
    """Return the trials that have reported an epoch."""
    return set(re.findall(r'"trial_id":(\d+),"user_attr":{"epoch', journal(cluster, sweep)))


def test_a_request_without_the_token_is_refused(stack, cluster, monkeypatch):
    assert requests.get(f"{stack[0].mlflow}/api/2.0/mlflow/experiments/get").status_code == 401
    assert requests.get(stack[0].variables("head")["AWS_ENDPOINT_URL"]).status_code == 403
    for token, message in (("", "needs a token"), ("wrong", "refuses this token")):
        monkeypatch.setenv("RAY_AUTH_TOKEN", token)
        result = semisweep("submit", "digits-bl-just", "--address", cluster.address)
        assert (result.returncode, message in result.stderr) == (2, True)


def test_submit_follow_stop_resume_export_and_delete(stack, cluster, tmp_path):
    servers, laptop = stack[0], tmp_path / "laptop"
    pictures = samples.picture_folder(laptop / "pictures")
    rows = [f"{path},{path.parent.name}" for path in sorted(pictures.glob("*/*.png"))]
    (laptop / "list.csv").write_text("\n".join(["image,label", *rows]))
    (laptop / "my_model.py").write_text(OWN_MODEL)
    (laptop / "widths.py").write_text("WIDTH = 8")
    spec = QUICK | {"data": {"source": "list.csv", "labeled": 12}, "params": {"epochs": 12}}
    spec |= {"model": {"factory": "my_model:build"}, "resources": {"pack": 1}}
    (laptop / "shapes.yaml").write_text(json.dumps(spec))
    sweep = succeeds("submit", laptop / "shapes.yaml", "--address", cluster.address).strip()
    laptop = laptop.rename(tmp_path / "closed")

    wait_until(lambda: '"state":1' in journal(cluster, sweep))
    assert re.search(rf"{sweep}\s+running", succeeds("list"))
    assert "is running" in semisweep("delete", "shapes").stderr
    stopped = json.loads(succeeds("stop", "shapes", "--json"))
    assert (stopped["status"], 0 < stopped["trials"]["complete"] < 8) == ("stopped", True)
    folder = cluster.folder / "head/sweeps" / sweep
    _, parent, children = mlflow_runs(folder, servers.mlflow)
    assert "RUNNING" not in {run.info.status for run in (parent, *children.values())}

    refused = semisweep("resume", sweep, "--set", "params.epochs=3")
    assert (refused.returncode, "params.epochs: was 12" in refused.stderr) == (2, True)
    assert sweeps.status(sweep)["status"] == "stopped"
    assert succeeds("resume", sweep).strip() == sweep
    assert "Winner: trial" in succeeds("logs", "-f", sweep)
    state = json.loads(succeeds("status", sweep, "--json"))
    assert (state["status"], state["trials"]["complete"]) == ("finished", 8)
    assert list((cluster.folder / "first/cache").glob("*/values"))
    assert not (folder / "checkpoints").exists()

    client, parent, children = mlflow_runs(folder, servers.mlflow)
    assert [run.info.status for run in (parent, *children.values())] == ["FINISHED"] * 9
    assert "best/model" in {item.path for item in client.list_artifacts(parent.info.run_id, "best")}
    succeeds("export", sweep, "--out", tmp_path / "export", "--register", "shapes")
    assert str(tmp_path / "laptop/list.csv") in (tmp_path / "export/config.yaml").read_text()
    succeeds("predict", tmp_path / "export", laptop / "pictures", "--out", tmp_path / "out.parquet")
    found = pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist()
    assert sum(row["prediction"] == row["label"] for row in found) > 50  # of 60
    assert state["verdict"][:20] in sweeps.report(sweep, out=tmp_path / "report.html").read_text()

    hidden = [cluster.token, *map(servers.secret, ("cluster/s3_secret", "cluster/mlflow_password"))]
    written = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert not any(secret.encode() in written for secret in hidden)
    succeeds("delete", sweep)
    assert (folder.exists(), sweeps.list_sweeps(address=cluster.address)) == (False, [])
    assert client.get_run(parent.info.run_id).info.lifecycle_stage == "deleted"
    assert "is no sweep" in semisweep("status", sweep, "--address", cluster.address).stderr
    assert "is no sweep" in semisweep("delete", sweep, "--address", cluster.address).stderr
    manual = (ROOT / "docs/operating.md").read_text()
    servers.run("mlflow", re.search(r"exec mlflow (.* gc .*)`", manual)[1])
    upgrade = re.search(r"run --rm mlflow (mlflow db upgrade \S+)`", manual)[1]
    servers.run("mlflow", " ".join([*SERVICES["mlflow"]["entrypoint"], upgrade]))
    assert not client.search_runs([parent.info.experiment_id], run_view_type=ViewType.DELETED_ONLY)
    registered = client.list_artifacts(client.get_model_version("shapes", "1").run_id, "model")
    assert "model/MLmodel" in {item.path for item in registered}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"resources.gpus_per_worker": 0.5}, r"0.5 GPU, but 1 core\(s\) and 0 GPU"),
        ({"storage": f"{__file__}/sweeps"}, "storage: .*/sweeps can't be used"),
    ],
)
def test_what_the_cluster_cannot_supply_is_refused_before_training(cluster, change, message):
    with pytest.raises(sweeps.InputError, match=message):
        sweeps.submit(QUICK, address=cluster.address, overrides=change)
    assert [(s["status"], s["trials"]["complete"]) for s in sweeps.list_sweeps()] in (
        [],
        [("failed", 0)],
    )


@pytest.mark.slow
def test_a_local_encoder_a_frame_and_a_warm_start_are_sent_to_the_nodes(cluster, tiny, tmp_path):
    laptop = tmp_path / "laptop"
    shutil.copytree(tiny("bert"), laptop / "bert")
    model = {"encoder": "bert", "finetune": 1}
    spec = spec_file(laptop, data=data_for("text", laptop), model=model, search={"trials": 1})
    earlier = sweep_here(tmp_path / "earlier", spec)
    backwards = pandas.read_csv(laptop / "texts.csv")[::-1]
    changes = {"data.source": backwards, "search.warm_start": earlier}
    sweep = sweeps.submit(spec, address=cluster.address, overrides=changes)
    laptop = laptop.rename(tmp_path / "closed")
    assert "Winner: trial" in succeeds("logs", "-f", sweep)
    export = sweeps.export(sweep, out=tmp_path / "export")
    assert len(sweeps.predict(export, laptop / "texts.csv")) == 150
    assert sweeps.status(sweep)["change"]["other_score"] == earlier.export.test
    found = sweeps.suggest(sweep, count=5)
    assert list(found.text) == list(backwards.text.iloc[found.row - 1])


@pytest.mark.slow
def test_a_download_may_take_longer_than_rays_timeout(cluster):
    sweep = sweeps.submit(QUICK, address=cluster.address, overrides={"search.trials": 1})
    list(sweeps.logs(sweep, follow=True))
    slow = Cluster(tunnel(urlsplit(cluster.address).port, bytes_a_second=3e6))
    with (cluster.logs / "large.zip").open("wb") as file:
        file.truncate(150_000_000)
    assert sum(map(len, slow.log_file(slow.job(sweep), "large.zip"))) == 150_000_000
    sweeps.delete(sweep)


def test_another_release_of_semisweep_is_named(cluster, monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda name: "9.9.9")
    with pytest.raises(sweeps.InputError, match=r"has semisweep 0.*9\.9\.9"):
        sweeps.submit(QUICK, address=cluster.address)
    assert sweeps.list_sweeps() == []


def test_large_local_data_is_refused(cluster, tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(bundle.MAX_BYTES + 1)
    with pytest.raises(sweeps.InputError, match=r"huge.csv.* over 95 MB.* URI"):
        sweeps.submit(
            QUICK, address=cluster.address, overrides={"data.source": tmp_path / "huge.csv"}
        )


@pytest.mark.slow
def test_nodes_that_join_get_work_and_two_sweeps_share_them(cluster):
    endless = {"params.epochs": 4, "search.trials": 2000, "resources": {"pack": 1}}
    first = sweeps.submit(QUICK, address=cluster.address, overrides=endless)
    try:
        # Nodes on one machine share the job's folder: a new one unpacks it anew, from under any
        # worker that is still starting.
        wait_until(lambda: training(cluster, first))
        cluster.add_node("second", num_cpus=1)
        wait_until(lambda: len(cluster.processes("Trainable")) == 2)
        workers, before = set(cluster.processes("Trainable")), len(training(cluster, first))
        wait_until(lambda: len(training(cluster, first)) > before + 12)
        assert set(cluster.processes("Trainable")) == workers, "\n".join(sweeps.logs(first))
        second = sweeps.submit(QUICK, address=cluster.address, overrides={"search.trials": 2})
        assert "Winner" in "".join(sweeps.logs(second, follow=True))
        assert sweeps.status(first)["status"] == "running"
        cluster.remove_node("second")
        before = len(training(cluster, first))
        wait_until(lambda: len(training(cluster, first)) > before + 2)
    finally:
        state = sweeps.stop(first)
    assert (state["status"], state["trials"]["failed"]) == ("stopped", 0)


@pytest.mark.slow
def test_a_gpu_is_shared_in_fractions(cluster):
    cluster.add_node("pretend-gpu", num_cpus=2, num_gpus=1)
    try:
        overrides = {"resources": {"gpus_per_worker": 0.5}}
        log = list(
            sweeps.logs(
                sweeps.submit(QUICK, address=cluster.address, overrides=overrides), follow=True
            )
        )
    finally:
        cluster.remove_node("pretend-gpu")
    assert any("2 workers with 0.5 GPU" in line for line in log)
    assert any(line.startswith("Finished") for line in log)


@pytest.mark.slow
def test_a_sweep_whose_head_is_lost_resumes_on_a_new_cluster(stack, cluster, tmp_path):
    servers, variables = stack[0], stack[0].variables("head") | {"RAY_AUTH_TOKEN": cluster.token}
    resources = {"pack": 2, "gpus_per_worker": 0}  # Ray may still list a node that has gone
    spec = spec_file(
        tmp_path,
        params={"epochs": 30, "n1": 2, "n2": 12},
        search={"trials": 6},
        resources=resources,
    )
    sweep = succeeds("submit", spec, "--address", cluster.address).strip()
    wait_until(lambda: '"state":1' in journal(cluster, sweep))
    cluster.kill()
    before = journal(cluster, sweep)
    shutil.rmtree(cluster.folder / "head")
    assert sweeps.list_sweeps()[0]["status"] == "unknown"

    with RayCluster(tmp_path / "new", variables) as new:
        new.add_node("only", num_cpus=1)
        succeeds("resume", sweep, "--address", new.address)
        succeeds("logs", "-f", sweep)
        assert sweeps.status(sweep)["trials"] == {"complete": 6, "pruned": 0, "failed": 0}
        assert journal(new, sweep).startswith(before)
        _, parent, children = mlflow_runs(new.folder / "head/sweeps" / sweep, servers.mlflow)
    assert [run.info.status for run in (parent, *children.values())] == ["FINISHED"] * 7

    keys = {name: value for name, value in variables.items() if name.startswith("AWS")}
    place = f"{variables['SEMISWEEP_STORAGE']}/{sweep}"
    result = semisweep("export", place, "--out", tmp_path / "export", env=os.environ | keys)
    assert (result.stderr, (tmp_path / "export/model/MLmodel").exists()) == ("", True)
