"""The settings that a private Ray would start with. No Ray is started here."""

from pathlib import Path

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


def test_credentials_are_cut_from_messages():
    message = "no postgresql://me:p@ss@db/runs?password=x or http://host/api"
    assert without_credentials(message) == "no postgresql://db/runs or http://host/api"
