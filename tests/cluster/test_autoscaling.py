"""Sweeps under Ray's real autoscaler, whose nodes are processes on this machine."""

import pytest

import sweeps
from tests.cluster.test_cluster import training
from tests.helpers.stack import RayCluster
from tests.helpers.sweeps import QUICK, wait_until

ENDLESS = {"search.trials": 2000, "resources": {"pack": 1}}


@pytest.fixture(scope="module")
def growing(tmp_path_factory):
    node_types = {"small": {"resources": {"CPU": 1}, "max_workers": 2}}
    with RayCluster(tmp_path_factory.mktemp("ray"), node_types=node_types) as cluster:
        yield cluster


@pytest.fixture
def cluster(growing, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", growing.token)
    return growing


def nodes(cluster):
    return len(cluster.processes("--raylet_socket_name")) - 1  # the head trains nothing


@pytest.mark.slow
def test_a_cluster_grows_from_zero(cluster):
    assert nodes(cluster) == 0
    sweep = sweeps.submit(QUICK, address=cluster.address, overrides=ENDLESS)
    try:
        wait_until(lambda: len(cluster.processes("Trainable")) == 2 and training(cluster, sweep))
        workers, before = set(cluster.processes("Trainable")), len(training(cluster, sweep))
        wait_until(lambda: len(training(cluster, sweep)) > before + 12)
        assert set(cluster.processes("Trainable")) == workers, "\n".join(sweeps.logs(sweep))
    finally:
        state = sweeps.stop(sweep)
    assert (state["trials"]["complete"] > 0, state["trials"]["failed"]) == (True, 0)
    log = "\n".join(sweeps.logs(sweep))
    assert "Waiting for the autoscaler" in log and "room for 2 workers" in log
    wait_until(lambda: nodes(cluster) == 0)


def test_what_no_node_type_offers_is_refused(cluster):
    with pytest.raises(sweeps.InputError, match=r"0.5 GPU.* autoscaler can start none"):
        sweeps.submit(QUICK, address=cluster.address, overrides={"resources.gpus_per_worker": 0.5})
    assert nodes(cluster) == 0


@pytest.mark.slow
def test_a_gpu_node_is_preferred_and_a_finished_or_killed_sweep_keeps_none(tmp_path, monkeypatch):
    node_types = {
        "small": {"resources": {"CPU": 1}, "max_workers": 2},
        "pretend-gpu": {"resources": {"CPU": 2, "GPU": 1}, "max_workers": 1},
    }
    with RayCluster(tmp_path / "ray", node_types=node_types) as cluster:
        monkeypatch.setenv("RAY_AUTH_TOKEN", cluster.token)
        sweep = sweeps.submit(QUICK, address=cluster.address)
        log = "\n".join(sweeps.logs(sweep, follow=True))
        assert "has a GPU that PyTorch" in log and "Finished" in log
        wait_until(lambda: nodes(cluster) == 0)
        halves = ENDLESS | {"resources": {"workers": 4, "gpus_per_worker": 0.5}}
        sweep = sweeps.submit(QUICK, address=cluster.address, overrides=halves)
        wait_until(lambda: len(cluster.processes("Trainable")) == 2 and training(cluster, sweep))
        [driver] = cluster.processes("python -m sweeps.cluster.job")
        driver.kill()
        wait_until(lambda: nodes(cluster) == 0)
