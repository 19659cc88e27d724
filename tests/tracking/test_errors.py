"""What a sweep says when MLflow is misconfigured, down or slow."""

import random
import sqlite3
from contextlib import closing

import pytest
import requests

import sweeps
from dashboards.live import PlainView
from sweeps.environment import default_store
from sweeps.spec.loading import load_spec
from sweeps.store.folder import Folder
from sweeps.tracking.client import connect, create_default_store, experiment_of, is_permanent
from sweeps.tracking.tracker import Tracker
from tests.helpers.mlflow_server import MlflowServer
from tests.helpers.stack import free_ports
from tests.helpers.sweeps import QUICK, sweep_here
from tests.helpers.tunnels import tunnel


def failure():
    with pytest.raises(Exception) as raised:
        experiment_of(connect(), load_spec(QUICK))
    return str(raised.value), is_permanent(raised.value)


@pytest.mark.parametrize(
    ("uri", "cause", "permanent"),
    [
        ("file:{folder}/mlruns", "migrate-filestore", True),
        ("mysql://127.0.0.1:{port}/runs", "No module named", True),
        ("htp://127.0.0.1:{port}", "unsupported URI", True),
        ("databricks", "Set MLFLOW_EXPERIMENT_NAME", True),
        ("http://127.0.0.1:{port}", "refused", False),
    ],
)
def test_only_what_may_pass_is_taken_for_an_outage(tmp_path, monkeypatch, uri, cause, permanent):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri.format(folder=tmp_path, port=free_ports(1)[0]))
    message, is_lasting = failure()
    assert (cause in message, is_lasting) == (True, permanent), message


def test_an_old_schema_is_named_with_its_cure(tmp_path, capsys):
    summary = sweep_here(tmp_path / "out", QUICK, {"search.trials": 1})
    create_default_store()
    with closing(sqlite3.connect(default_store())) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '4465047574b1'")
    assert sweeps.resume(summary.folder).status == "finished"
    warning = " ".join(capsys.readouterr().err.split())
    assert "can't be used" in warning and "mlflow db upgrade" in warning
    assert "behind" not in warning


@pytest.mark.slow
def test_a_file_may_take_longer_to_upload_than_an_answer_may(tmp_path, monkeypatch, capsys):
    folder = Folder(sweep_here(tmp_path / "out", QUICK, {"search.trials": 1}).folder)
    weights = random.Random(0).randbytes(120_000_000)
    (folder.best / "large.bin").write_bytes(weights)
    with MlflowServer(tmp_path) as server:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", tunnel(server.port, bytes_a_second=3e6))
        tracker = Tracker(folder, PlainView())
        tracker.close(patience=30)
        query = {"run_uuid": tracker.found["mlflow_run_id"], "path": "best/large.bin"}
        assert requests.get(f"{server.uri}/get-artifact", params=query).content == weights
    assert capsys.readouterr() == ("Sending 120 MB of the export to MLflow\n", "")
