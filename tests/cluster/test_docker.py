"""The Docker files, as far as they can be checked without an engine."""

import json
import re
import subprocess
import tomllib

import kubernetes_validate
import pytest
import yaml

from tests.helpers.stack import ROOT, program


def run(name, *arguments):
    if not program(name):
        pytest.skip(f"needs {name}, which .ci/run installs")
    result = subprocess.run([program(name), *arguments], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_dockerfile_passes_hadolint_and_has_the_tested_torch():
    run("hadolint", "docker/Dockerfile")
    versions = {re.search(r"torch==\S+", (ROOT / "constraints.txt").read_text())[0]}
    assert set(re.findall(r"torch==\S+", (ROOT / "docker/Dockerfile").read_text())) == versions


def test_the_compose_stack_is_valid_private_and_watched():
    arguments = ("-f", "docker/compose.yaml", "--profile", "gpu", "config", "--format", "json")
    services = json.loads(run("docker-compose", *arguments))["services"]
    release = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    for name, service in services.items():
        assert re.fullmatch(
            rf"semisweep:{release}-\w+|(?!semisweep)\S+:\d+\.\d+\S*", service["image"]
        )
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        assert "healthcheck" in service or name == "secrets"
        assert not [
            key for key in service.get("environment", {}) if re.search("PASSWORD$|TOKEN|KEY", key)
        ]


def test_the_kuberay_pods_are_valid_and_name_the_tested_ray():
    cluster = yaml.safe_load((ROOT / "docker/kuberay.yaml").read_text())["spec"]
    assert f"ray=={cluster['rayVersion']}\n" in (ROOT / "constraints.txt").read_text()
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", **group["template"]}
        kubernetes_validate.validate(pod, kubernetes_validate.latest_version(), strict=True)
