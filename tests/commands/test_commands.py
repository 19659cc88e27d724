"""The commands that manage local sweeps, and sweeps with a storage."""

import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import sweeps
from sweeps.exports.files import FILES
from sweeps.spec.loading import read_stored
from sweeps.store import folder as folders
from sweeps.store.folder import Folder
from sweeps.store.remote_storage import send
from sweeps.store.submissions import Submission, remembered
from tests.helpers.sweeps import (
    COMMAND,
    QUICK,
    WITHOUT_RAY,
    mlflow_runs,
    semisweep,
    spec_file,
    sweep_here,
    table_of,
    wait_until,
)

SLOW = {
    "params": {"epochs": 40, "n1": 1, "n2": 10},
    "search": {"trials": 6},
    "resources": {"pack": 2},
}


def has_a_complete_trial(folder):
    return (folder / "journal.log").exists() and b'"state":1' in (
        folder / "journal.log"
    ).read_bytes()


@pytest.mark.slow
def test_a_stopped_sweep_resumes_from_its_storage_alone_and_is_deleted(tmp_path, home, no_ray):
    out, spec = tmp_path / "out", spec_file(tmp_path, storage="mount", **SLOW)
    command = [*WITHOUT_RAY, "run", spec, "--out", out, "--set", "search.trials=500"]
    with subprocess.Popen(command) as driver:
        wait_until(lambda: has_a_complete_trial(out))
        [state] = json.loads(semisweep("list", "--json").stdout)
        assert (state["status"], sweeps.stop("quick")["status"]) == ("running", "stopped")
        assert driver.wait(30) == 130
    assert "Continue: semisweep resume" in semisweep("logs", "-f", state["id"]).stdout
    before = [trial for trial in table_of(out) if trial["state"] == "complete"]
    shutil.rmtree(out)
    shutil.rmtree(home / "sweeps")
    Submission(state["id"], "http://a-lost-cluster.invalid").remember()

    total = len(before) + 6
    summary = sweeps.resume(tmp_path / "mount" / state["id"], trials=total, quiet=True)
    assert summary.trials == {"complete": total, "pruned": 0, "failed": 0}
    assert not remembered()
    assert before and all(trial in table_of(summary.folder) for trial in before)
    assert len(mlflow_runs(summary.folder)[2]) == total
    (summary.folder / "notes.txt").write_text("mine")
    assert semisweep("delete", state["id"]).returncode == 0
    assert [path.name for path in summary.folder.iterdir()] == ["notes.txt"]
    assert (list((tmp_path / "mount").iterdir()), sweeps.list_sweeps()) == ([], [])


@pytest.mark.slow
def test_another_machine_sees_a_stored_sweep_as_it_is(tmp_path, monkeypatch):
    out, spec = tmp_path / "out", spec_file(tmp_path, storage="mount", **SLOW)
    with subprocess.Popen([*COMMAND, "run", spec, "--out", out, "--set", "search.trials=500"]):
        try:
            wait_until(lambda: has_a_complete_trial(out))
            [place] = (tmp_path / "mount").iterdir()
            with monkeypatch.context() as other:
                other.setenv("SEMISWEEP_HOME", str(tmp_path / "other"))
                assert sweeps.status(place)["status"] == "running"
                with pytest.raises(sweeps.InputError, match="running on another machine"):
                    sweeps.stop(place.name)
        finally:
            stopped = sweeps.stop(next((tmp_path / "mount").iterdir()))
    monkeypatch.setenv("SEMISWEEP_HOME", str(tmp_path / "other"))
    seen = sweeps.status(place.name)
    assert (seen["status"], seen["error"], seen["trials"]) == ("stopped", None, stopped["trials"])
    assert table_of(Path(seen["folder"])) == table_of(out)


@pytest.mark.slow
def test_a_journal_that_cannot_grow_fails_the_sweep_and_loses_nothing(tmp_path, no_ray):
    out = tmp_path / "out"
    command = [*WITHOUT_RAY, "run", spec_file(tmp_path, **SLOW), "--out", out]
    with psutil.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as driver:
        wait_until(lambda: has_a_complete_trial(out))
        before = (out / "journal.log").read_bytes().rpartition(b"\n")[0]
        # As on a full disk, a write stops in the middle of a line.
        driver.rlimit(resource.RLIMIT_FSIZE, [(out / "journal.log").stat().st_size + 30] * 2)
        message = driver.communicate(timeout=90)[1]
    assert (driver.returncode, "Traceback" in message) == (1, False), message
    assert "File too large" in message and "resume" in message
    assert sweeps.status(out)["status"] in ("stopped", "failed")
    assert sweeps.resume(out, quiet=True).trials == {"complete": 6, "pruned": 0, "failed": 0}
    assert (out / "journal.log").read_bytes().startswith(before)
    assert [run.info.status for run in mlflow_runs(out)[2].values()] == ["FINISHED"] * 6


def test_a_copy_is_deleted_alone_and_a_moved_sweep_whole(tmp_path, capsys):
    summary = sweep_here(
        tmp_path / "a", QUICK | {"storage": str(tmp_path / "mount")}, {"search.trials": 1}
    )
    folder, place = Folder(summary.folder), tmp_path / "mount" / summary.id
    folders.adopt(summary.id, folder)
    send(read_stored(folder.spec), folder, "spec.yaml")
    sweeps.delete(shutil.copytree(folder.path, tmp_path / "b"))
    assert "is a copy" in capsys.readouterr().err and not (tmp_path / "b").exists()
    assert ([state["id"] for state in sweeps.list_sweeps()], place.exists()) == ([summary.id], True)
    moved = folder.path.rename(tmp_path / "moved")
    sweeps.delete(shutil.copytree(moved, tmp_path / "c"))
    assert place.exists()
    sweeps.delete(moved)
    assert not place.exists() and not moved.exists()


def test_a_read_only_sweep_can_be_read_and_a_killed_exports_files_are_not_copied(tmp_path):
    summary = sweep_here(tmp_path / "out", QUICK, {"search.trials": 1})
    (summary.folder / "best/.partial-x").mkdir()
    (summary.folder / "best/.partial-x/config.yaml").write_text("half")
    (summary.folder / "log.txt").write_text("a line\n")
    subprocess.run(["chmod", "-R", "a-w", summary.folder], check=True)
    # Without this capability, root obeys modes too.
    obey = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)
    for command in ("status out", "logs -f out", "stop out", "report out", "export out --out copy"):
        subprocess.run([*obey, *COMMAND, *command.split()], cwd=tmp_path, check=True)
    assert summary.id in (tmp_path / f"{summary.id}.html").read_text()
    assert sorted(path.name for path in (tmp_path / "copy").iterdir()) == sorted(FILES)
    subprocess.run(["chmod", "-R", "u+w", summary.folder], check=True)


LOADED = """
import atexit, sys
heavy = {"torch", "ray", "optuna", "mlflow", "pandas", "pyarrow", "sklearn"}
atexit.register(lambda: print("loaded", sorted(heavy & sys.modules.keys())))
from sweeps.cli import main
main()
"""


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("--help", 0),
        ("list", 0),
        ("status sweep", 0),
        ("run digits-bl-just --set params.alfa=1", 2),
    ],
)
def test_quick_answers_import_nothing_heavy(tmp_path, arguments, code):
    sweep_here(tmp_path / "out", QUICK, {"search.trials": 1})
    command = [sys.executable, "-c", LOADED, *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout.splitlines()[-1]) == (code, "loaded []")
