"""Installed outside the checkout, semisweep runs a preset."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def call(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.parametrize("way", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_a_preset_runs(tmp_path, way):
    source, environment = tmp_path / "source", tmp_path / "environment"
    for name in ("trainables", "sweeps", "dashboards"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    if way == "wheel":
        call(sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, cwd=source)
        [target] = tmp_path.glob("*.whl")
    else:
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
        for arguments in (("init",), ("add", "."), (*identity, "commit", "-m", "all")):
            call("git", *arguments, cwd=source)
        target = f"git+{source.as_uri()}"

    # It borrows this environment's libraries, but not its link to the checkout.
    venv.create(environment, symlinks=True)
    [packages] = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = environment / "bin/python"
    offline = ("--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed")
    call(python, "-m", "pip", "install", *offline, target, cwd=tmp_path)
    shutil.rmtree(source)

    assert str(packages) in call(
        python, "-c", "import sweeps; print(sweeps.__file__)", cwd=tmp_path
    )
    preset = {"wheel": "digits-bl-just", "git": "digits-meta-semi"}[way]
    command = (
        environment / "bin/semisweep",
        "run",
        preset,
        *("--set", "search={trials: 2, confirm: false, baselines: []}"),
        *("--set", "params.epochs=6", "--set", "resources.workers=1"),
        "--json",
    )
    assert json.loads(call(*command, cwd=tmp_path))["best"]["test"] < 0.3
