"""The embedded Ray is private: it has a token, stays on loopback and contacts no host."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from sweeps.environment import without_credentials
from sweeps.execution.embedded_ray import private_settings
from sweeps.tracking.tracker import PRIVACY


def test_an_empty_environment_gets_loopback_a_token_and_no_probes(tmp_path):
    variables, arguments = private_settings(tmp_path, {})
    assert (Path(variables["HOME"]) / "ray_bootstrap_config.yaml").read_text().strip() == "{}"
    assert variables["RAY_USAGE_STATS_ENABLED"] == "0"
    assert variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    assert variables["RAY_AUTH_MODE"] == "token"
    assert len(variables["RAY_AUTH_TOKEN"]) == 64
    assert (arguments["address"], arguments["include_dashboard"]) == ("local", False)
    assert PRIVACY["MLFLOW_DISABLE_TELEMETRY"] == "true"


def test_the_users_home_is_reachable_and_left_as_it_was(tmp_path):
    real, scratch = tmp_path / "real", tmp_path / "scratch"
    (real / ".aws").mkdir(parents=True)
    scratch.mkdir()
    variables, _ = private_settings(scratch, {"HOME": str(real), "RAY_AUTH_TOKEN": "mine"})
    assert (Path(variables["HOME"]) / ".aws").resolve() == real / ".aws"
    assert [path.name for path in real.iterdir()] == [".aws"]
    assert variables["RAY_AUTH_TOKEN"] == "mine"


SESSIONS = """
import os, subprocess, sys, time, ray
from sweeps.execution.embedded_ray import ray_session

for _ in range(2):  # Ray would otherwise keep the first session's token
    with ray_session():
        assert ray.get(ray.remote(lambda: os.nice(0)).remote()) == os.nice(0)
        address = ray.get_runtime_context().gcs_address
        assert address.startswith("127.0.0.1:")
        join = [sys.executable, "-c", f"import ray; ray.init({address!r})"]
        stranger = os.environ | {"RAY_AUTH_TOKEN": "wrong"}
        refusal = subprocess.run(join, env=stranger, capture_output=True, text=True)
        assert refusal.returncode and "token" in refusal.stderr.lower(), refusal.stderr
"""


def test_a_real_session_refuses_strangers_and_makes_no_http_request():
    """Ray's cloud probes are HTTP requests, so they would come to this proxy."""
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        variables = {"http_proxy": f"http://127.0.0.1:{proxy.getsockname()[1]}"}
        variables["no_proxy"] = "127.0.0.1,localhost"
        subprocess.run([sys.executable, "-c", SESSIONS], env=os.environ | variables, check=True)
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


def test_credentials_are_cut_from_messages():
    message = "no postgresql://me:p@ss@db/runs?password=x or http://host/api"
    assert without_credentials(message) == "no postgresql://db/runs or http://host/api"
