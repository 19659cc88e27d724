"""The manual's ``ray start`` cluster, as written, on three hosts with no shared disk."""

import time

import pytest

import sweeps
from tests.helpers import samples
from tests.helpers.hosts import WORKERS, Hosts, can_make_hosts
from tests.helpers.sweeps import QUICK, mlflow_runs, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def hosts(tmp_path, monkeypatch):
    if not can_make_hosts():
        pytest.skip("needs root, iproute2 and the weed that .ci/run installs")
    with Hosts(tmp_path) as hosts:
        monkeypatch.setenv("RAY_AUTH_TOKEN", hosts.token)
        yield hosts


def test_a_sweep_outlives_a_worker_and_the_storage_being_cut_off(hosts, tmp_path):
    pictures = samples.picture_folder(tmp_path / "pictures")
    spec = QUICK | {"data": {"source": pictures, "labeled": 12}, "model": {"channels": [4]}}
    changes = {"search.trials": 5000, "resources": {"pack": 1}}
    sweep = sweeps.submit(spec, address=hosts.address, overrides=changes)
    folder = hosts.folder_of(sweep)

    def complete():
        return (folder / "journal.log").read_text().count('"state":1')

    def goes_on():
        before = complete()
        wait_until(lambda: complete() > before + 2)

    wait_until(lambda: all(hosts[name].processes("Trainable") for name in WORKERS))
    goes_on()
    [cut] = hosts["a"].processes("Trainable")
    hosts.cut_off("a")
    wait_until(lambda: "A worker was lost" in (folder / "log.txt").read_text())
    goes_on()
    hosts.cut_off("a", False)
    wait_until(lambda: hosts["a"].processes("Trainable") not in ([], [cut]))

    hosts.cut_head_from_storage()
    time.sleep(25)  # longer than a lease lasts
    hosts.cut_head_from_storage(False)
    goes_on()
    assert sweeps.status(sweep)["status"] == "running"

    total = sum(sweeps.stop(sweep)["trials"].values()) + 4
    sweeps.resume(sweep, trials=total)
    assert "Winner" in "".join(sweeps.logs(sweep, follow=True))
    state = sweeps.status(sweep)
    assert state["trials"] == {"complete": total, "pruned": 0, "failed": 0}
    assert not (folder / "checkpoints").exists()

    client, parent, children = mlflow_runs(folder, hosts.mlflow)
    assert [run.info.status for run in (parent, *children.values())] == ["FINISHED"] * (total + 1)
    tracked = client.download_artifacts(parent.info.run_id, "best", str(tmp_path))
    export = sweeps.export(sweep, out=tmp_path / "export")
    assert sweeps.predict(tracked, pictures) == sweeps.predict(export, pictures)
    assert state["verdict"][:20] in sweeps.report(sweep, out=tmp_path / "report.html").read_text()
