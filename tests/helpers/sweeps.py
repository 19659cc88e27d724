"""Helpers for the tests of whole sweeps."""

import json
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path

import pyarrow.parquet

from sweeps.environment import tracking_uri

ROOT = Path(__file__).parents[2]
QUICK = {
    "method": "bl-just",
    "data": {"source": "digits", "labeled": 50},
    "model": {"name": "mlp", "hidden": [16]},
    "params": {"epochs": 2},
    "search": {"trials": 8, "early_stopping": "none", "confirm": False, "baselines": []},
    "resources": {"workers": 1},  # each worker takes seconds to import PyTorch
}
COMMAND = [sys.executable, "-m", "sweeps"]
ALL_CORES = {"workers": "auto"}


def semisweep(*arguments, ray=True, **options):
    start = COMMAND if ray else [sys.executable, "-m", "tests.helpers.without_ray"]
    if not ray:
        options["env"] = options.get("env", os.environ) | {"PYTHONPATH": str(ROOT)}
    command = [*start, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=400, **options)


def spec_file(folder, **changes):
    spec = QUICK | {
        k: QUICK.get(k, {}) | v if isinstance(v, dict) else v for k, v in changes.items()
    }
    (folder / "quick.yaml").write_text(json.dumps(spec))
    return folder / "quick.yaml"


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


def table_of(folder, name="trials"):
    return pyarrow.parquet.read_table(folder / f"{name}.parquet").to_pylist()


def mlflow_runs(folder, uri=None):
    """Return the client, the sweep's parent run, and its children by trial."""
    from mlflow import MlflowClient

    client = MlflowClient(uri or tracking_uri())
    parent = client.get_run(summary_of(folder)["mlflow_run_id"])
    query = f"tags.`mlflow.parentRunId` = '{parent.info.run_id}'"
    runs = client.search_runs([parent.info.experiment_id], query, max_results=50_000)
    children = {int(run.data.tags["semisweep.trial"]): run for run in runs}
    assert len(children) == len(runs), "a trial has two runs"
    return client, parent, children


def sweep_here(out, spec, overrides=None):
    """Run a whole sweep in this process, without Ray or MLflow."""
    from sweeps.exports.contenders import write_best
    from sweeps.results.summarise import write_summary
    from sweeps.results.tables import write_tables
    from sweeps.search.kept_test import earlier_test, keep_test_rows
    from sweeps.search.retention import EARLIER_PREDICTIONS
    from sweeps.search.scheduler import Scheduler
    from sweeps.spec.loading import load_spec, to_yaml
    from sweeps.spec.preparing import prepare
    from sweeps.store import folder as folders
    from sweeps.store.record import Record
    from tests.helpers.without_ray import train_sweep
    from trainables.storage import StoragePath

    given, folder = load_spec(spec, overrides), folders.Folder(out)
    given, earlier = keep_test_rows(given, earlier_test(given, warnings.warn), warnings.warn)
    prepared = prepare(given.model_copy(update={"id": folders.new_id(given.name)}))
    folders.create(prepared.spec.id, folder)
    folder.spec.write_text(to_yaml(prepared.spec.plain()))
    folder.journal.touch()
    if earlier:
        StoragePath.of(out / "checkpoints" / EARLIER_PREDICTIONS).write(earlier.to_bytes())
    record = Record(folder.journal)
    scheduler = Scheduler(prepared, record, StoragePath.of(out / "checkpoints"))
    train_sweep(prepared, scheduler, out / "checkpoints")
    record.put("status", "finished")
    record.commit()
    write_tables(record, folder)
    write_best(prepared, record, folder)
    return write_summary(prepared, record, folder)


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
