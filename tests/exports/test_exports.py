"""Exports, and ``train`` and ``predict`` on them."""

import csv
import json
import os
import random
import re
import shutil
import signal
import subprocess
from pathlib import Path

import jiwer
import pyarrow.csv
import pyarrow.parquet
import pytest
import requests
import torch
import yaml
from mlflow import MlflowClient, pyfunc
from mlflow.models import Model

import sweeps
from tests.helpers import samples
from tests.helpers.elsewhere import environment_of, predicted_elsewhere
from tests.helpers.stack import ROOT, answers, free_ports, kill_family
from tests.helpers.sweeps import (
    COMMAND,
    QUICK,
    semisweep,
    summary_of,
    sweep_here,
    table_of,
    wait_until,
)
from trainables.data import delimited, sources
from trainables.data.sources import read_sheet
from trainables.serving import predictor

STORED = Path(__file__).parents[1] / "stored"


def flowers(path, count, seed):
    rng = random.Random(seed)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "petals", "height", "soil", "kind"])
        for row in range(count):
            kind = rng.randrange(3)
            soil = ("clay", "sand", "peat")[kind if rng.random() < 0.6 else rng.randrange(3)]
            height = "" if rng.random() < 0.1 else round(rng.gauss(kind, 0.8), 3)
            writer.writerow(
                [f"f{row}", rng.randint(3, 6) + kind, height, soil, ("iris", "=rose", "-1.5")[kind]]
            )
    return path


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """Return a finished sweep's summary and its test rows, for each kind of data."""
    root, found = tmp_path_factory.mktemp("swept"), {}
    table = {"source": flowers(root / "train.csv", 400, 0), "target": "kind", "labeled": 30}
    image = {"source": samples.picture_folder(root / "pictures"), "labeled": 6}
    audio = {"source": samples.manifest(root / "speech"), "labeled": 18}
    cases = {
        "table": (table | {"test": flowers(root / "test.csv", 200, 1)}, {"hidden": [16]}, 6),
        "image": (image | {"test": samples.picture_folder(root / "more", 1)}, {"channels": [4]}, 1),
        "audio": (
            audio | {"test": samples.manifest(root / "heard", 1)},
            {"width": 16, "blocks": 1},
            2,
        ),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEMISWEEP_HOME", str(root / "home"))
        for kind, (data, model, epochs) in cases.items():
            search = {"trials": 12} if kind == "table" else QUICK["search"] | {"trials": 1}
            spec = {"method": "bl-just", "data": data, "model": model, "search": search}
            found[kind] = (
                sweep_here(root / kind, spec | {"params": {"epochs": epochs}}),
                data["test"],
            )
    return found


@pytest.fixture
def table(swept):
    return swept["table"][0].folder, swept["table"][1]


def error_of(export, rows, target="kind"):
    found = sweeps.predict(export, rows).to_pydict()
    if target == "text":
        return jiwer.wer(found["text"], found["prediction"])
    return sum(a != b for a, b in zip(found[target], found["prediction"], strict=True)) / len(
        found[target]
    )


@pytest.mark.parametrize(
    ("kind", "target"), [("table", "kind"), ("image", "label"), ("audio", "text")]
)
def test_predicting_the_test_rows_gives_the_exported_score_and_train_repeats(
    swept, tmp_path, kind, target
):
    summary, rows = swept[kind]
    assert 0 < summary.export.test < 0.5  # so neither a constant nor the labels would pass
    assert error_of(summary.folder, rows, target) == pytest.approx(summary.export.test)
    first, second = (sweeps.train(summary.folder, out=tmp_path / name, quiet=True) for name in "ab")
    assert (tmp_path / "a/weights.safetensors").read_bytes() == (
        tmp_path / "b/weights.safetensors"
    ).read_bytes()
    assert first.test == second.test == pytest.approx(error_of(tmp_path / "a", rows, target))
    assert first.test == pytest.approx(summary.export.test, abs=0.011)


def test_columns_may_move_and_categories_be_new_but_none_may_be_missing(table, tmp_path):
    export, rows = table
    clean, original = sweeps.predict(export, rows), pyarrow.csv.read_csv(rows)
    moved = original.select(original.column_names[::-1]).rename_columns({"soil": " SOIL"})
    pyarrow.parquet.write_table(moved, tmp_path / "moved.parquet")
    assert (
        sweeps.predict(export, tmp_path / "moved.parquet")["probability_iris"]
        == clean["probability_iris"]
    )
    (tmp_path / "new.csv").write_text("petals,height,soil\n3,0,chalk\n\n3,0,\n")
    with pytest.warns(UserWarning, match="1 cell.* never saw.* 1 in 'soil'.* 'chalk' at .*row 2"):
        new = sweeps.predict(export, tmp_path / "new.csv").to_pydict()
    assert (new["row"], new["probability_iris"][0]) == ([2, 4], new["probability_iris"][1])
    pyarrow.csv.write_csv(original.drop_columns("height"), tmp_path / "short.csv")
    (tmp_path / "out.csv").write_text("kept")
    result = semisweep("predict", export, tmp_path / "short.csv", "--out", tmp_path / "out.csv")
    assert (result.returncode, "no column 'height'" in result.stderr) == (2, True)
    assert (tmp_path / "out.csv").read_text() == "kept"


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_streaming_in_small_parts_changes_nothing(table, tmp_path, monkeypatch, suffix):
    export, rows = table
    path, original = tmp_path / f"rows.{suffix}", pyarrow.csv.read_csv(rows)
    if suffix == "parquet":
        pyarrow.parquet.write_table(original, path)
    elif suffix == "jsonl":
        path.write_text("\n".join(map(json.dumps, original.to_pylist())))
    else:
        path.write_text(
            "A title\n" + rows.read_text().replace("f70,", "\n,,\nf70,") + "Total,1,2,,\n"
        )
    whole = sweeps.predict(export, path)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 512)
    monkeypatch.setattr(sources, "_CELLS_AT_ONCE", 200)
    parts = sweeps.predict(export, path)
    assert (len(parts), parts["row"].num_chunks > 2) == (200 + (suffix == "csv"), True)
    assert parts.select(["row", "id", "prediction"]) == whole.select(["row", "id", "prediction"])


@pytest.mark.parametrize("kind", ["table", "image", "audio"])
def test_sharing_batches_among_cores_changes_nothing(swept, monkeypatch, kind):
    summary, rows = swept[kind]
    monkeypatch.setattr(predictor, "_BATCH_VALUES", dict.fromkeys(predictor._BATCH_VALUES, 1))
    alone = sweeps.predict(summary.folder, rows)
    torch.set_num_threads(3)
    try:
        assert sweeps.predict(summary.folder, rows) == alone
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(1)


def test_a_csv_of_predictions_holds_no_formula_and_never_replaces_its_input(table, tmp_path):
    export, rows = table
    with sweeps.predict(export, rows, out=tmp_path / "out.csv").open() as file:
        assert {row["prediction"] for row in csv.DictReader(file)} == {"iris", "'=rose", "-1.5"}
    with pytest.raises(sweeps.InputError, match="is the input"):
        sweeps.predict(export, rows, out=rows)


def test_one_image_is_an_input_and_a_table_is_not(swept, table):
    summary, folder = swept["image"]
    assert sweeps.predict(summary.folder, folder / "blob/20.png")["file"].to_pylist() == ["20.png"]
    with pytest.raises(sweeps.InputError, match="holds table data, and the model takes image"):
        sweeps.predict(summary.folder, table[1])


def test_any_trial_can_be_exported_and_a_lost_checkpoint_is_trained_again(table, tmp_path):
    folder, _ = table
    gone = [
        t
        for t in table_of(folder)
        if not (folder / f"checkpoints/{t['trial']}.safetensors").exists()
    ]
    for state in ("complete", "pruned"):
        trial = next(t for t in gone if t["state"] == state)
        export = sweeps.export(folder, out=tmp_path / state, trial=trial["trial"])
        again = sweeps.train(export, out=tmp_path / f"{state} again", quiet=True)
        assert error_of(export, table[1]) == pytest.approx(again.test)
        assert state == "pruned" or again.validation == pytest.approx(trial["value"], abs=0.02)
    with pytest.raises(sweeps.InputError, match="holds something"):
        sweeps.export(folder, out=tmp_path)
    with pytest.raises(sweeps.InputError, match="--trial: should be from 0 to"):
        sweeps.export(folder, out=tmp_path / "none", trial=999)


def test_an_export_holds_its_weights_once_under_two_names(table, tmp_path):
    copy = sweeps.export(table[0], out=tmp_path / "copy")
    alone = sweeps.export(table[0], out=tmp_path / "alone", method="bl-just")
    for export in (table[0] / "best", copy, alone):
        assert (export / "weights.safetensors").samefile(export / "model/data/weights.safetensors")
    assert not (copy / "weights.safetensors").samefile(table[0] / "best/weights.safetensors")


def test_a_registered_model_loads_from_the_registry(table, home):
    sweeps.export(table[0], register="flowers")
    result = semisweep("export", table[0], "--register", "flowers")
    assert (result.stderr, "version 2 of flowers" in result.stdout) == ("", True)
    client, summary = MlflowClient(f"sqlite:///{home}/mlflow.db"), summary_of(table[0])
    version = client.get_model_version("flowers", "2")
    assert client.get_run(version.run_id).data.metrics["test"] == summary["export"]["test"]
    found = pyfunc.load_model(version.source).predict(pyarrow.csv.read_csv(table[1]).to_pandas())
    assert list(found["prediction"]) == sweeps.predict(*table)["prediction"].to_pylist()

    sweeps.export(table[0], method="bl-just", register="flowers")
    version, best = client.get_model_version("flowers", "3"), summary["best"]
    run = client.get_run(version.run_id).data
    assert (run.metrics["validation"], run.metrics["test"], float(run.params["alpha"])) == (
        best["validation"],
        best["test_exported"],
        best["params"]["alpha"],
    )
    assert f"in trial {best['trial']}, and trial {best['exported_trial']} " in version.description


@pytest.mark.filterwarnings("ignore:.*input example")
def test_the_model_is_described_as_mlflows_own_writer_would(table, tmp_path):
    folder = table[0] / "best/model"
    ours = Model.load(folder)
    given = {"signature": ours.signature, "metadata": ours.metadata, "data_path": folder / "data"}
    given["pip_requirements"] = str(folder / "requirements.txt")
    pyfunc.save_model(tmp_path, "semisweep_model", code_paths=[str(folder / "code")], **given)
    theirs, own = Model.load(tmp_path).to_dict(), yaml.safe_load((folder / "MLmodel").read_text())
    flavor = theirs["flavors"]["python_function"] | {"data": "data"}
    assert own["flavors"]["python_function"].items() <= flavor.items()
    assert own.keys() <= theirs.keys()
    assert {path.name for path in folder.iterdir()} == {path.name for path in tmp_path.iterdir()}


def test_refit_trains_on_the_validation_rows(table, tmp_path, capsys):
    trained = sweeps.train(
        table[0], out=tmp_path / "out", refit=True, overrides={"params.epochs": 2}
    )
    assert (trained.validation, "Data: 90 labelled" in capsys.readouterr().out) == (None, True)
    with pytest.raises(sweeps.InputError, match="found several for alpha"):
        sweeps.train(table[0], out=tmp_path / "other", overrides={"params.alpha": [0.1, 0.2]})
    with pytest.raises(sweeps.TrainingFailed, match="Diverged"):
        sweeps.train(table[0], out=tmp_path / "other", overrides={"params.alpha": 1e30})


@pytest.mark.slow
def test_an_interrupted_training_resumes_to_the_same_model(table, tmp_path):
    longer = {"params.epochs": 60}
    command = [*COMMAND, "train", table[0], "--out", tmp_path / "cut", "--set", "params.epochs=60"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if line.startswith("Epoch 2/"))
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    with pytest.raises(sweeps.InputError, match="unfinished training with another params"):
        sweeps.train(table[0], out=tmp_path / "cut")
    for name in ("cut", "whole"):
        sweeps.train(table[0], out=tmp_path / name, overrides=longer, quiet=True)
    weights = {(tmp_path / name / "weights.safetensors").read_bytes() for name in ("cut", "whole")}
    assert len(weights) == 1


@pytest.mark.parametrize("kind", [pytest.param("image", marks=pytest.mark.slow), "audio"])
def test_the_model_loads_with_only_its_own_requirements(swept, tmp_path, kind):
    summary, rows = swept[kind]
    model = shutil.copytree(summary.folder / "best/model", tmp_path / "model")
    files = (
        sorted(rows.glob("*/*.png"))
        if kind == "image"
        else [rows.parent / f"clips/{n}.wav" for n in range(45)]
    )
    expected = sweeps.predict(model, rows)["prediction"].to_pylist()
    assert predicted_elsewhere(model, files, tmp_path) == expected


def test_mlflow_serves_the_model_with_only_its_own_requirements(table, tmp_path):
    model, [port] = table[0] / "best/model", free_ports(1)
    python = environment_of(model / "requirements.txt", tmp_path / "python")
    script = python.with_name("uvicorn")
    script.write_text(f"#!{python}\nfrom uvicorn import main\nmain()\n")
    script.chmod(0o755)
    documented = re.search(r"`(mlflow models serve .*?)`", (ROOT / "docs/exports.md").read_text())[
        1
    ]
    command = [python, "-m", *documented.split(), "-p", str(port)]
    (tmp_path / "model").symlink_to(model.parent)
    variables = os.environ | {"PATH": f"{python.parent}:/usr/bin:/bin"}
    server = subprocess.Popen(command, cwd=tmp_path, env=variables)
    try:
        wait_until(lambda: answers(f"http://127.0.0.1:{port}/ping") or server.poll() is not None)
        records = pyarrow.csv.read_csv(table[1]).to_pylist()
        request = {"dataframe_records": records, "params": {"probabilities": True}}
        found = requests.post(f"http://127.0.0.1:{port}/invocations", json=request).json()[
            "predictions"
        ]
    finally:
        kill_family(server)
    expected = sweeps.predict(*table).to_pydict()
    assert [row["prediction"] for row in found] == expected["prediction"]
    assert [row["probability_iris"] for row in found] == pytest.approx(expected["probability_iris"])


@pytest.mark.parametrize("stored", sorted(STORED.glob("format-*")), ids=lambda path: path.name)
def test_every_stored_format_still_opens(stored, tmp_path, no_ray):
    folder = shutil.copytree(stored, tmp_path / "sweep")
    state = sweeps.status(folder)
    assert state["verdict"][:20] in sweeps.report(folder).read_text()
    found = sweeps.predict(sweeps.export(folder, out=tmp_path / "export"), "digits")
    expected = json.loads((folder / "expected.json").read_text())
    assert found["prediction"].to_pylist()[: len(expected)] == expected
    again = sweeps.train(folder, out=tmp_path / "again", quiet=True)
    stated = state["export"]["test"] if state["export"] else state["best"]["test_exported"]
    assert again.test == pytest.approx(stated, abs=0.01)
    served = pyfunc.load_model(folder / "best/model")  # with today's code, not the copy in it
    rows = read_sheet("digits", None).table[: len(expected)].to_pandas()
    assert list(served.predict(rows)["prediction"]) == expected
    for name in state["simple_models"]:
        alone = sweeps.predict(sweeps.export(folder, method=name, out=tmp_path / name), "digits")
        error = (alone["prediction"].to_numpy() != alone["label"].to_numpy().astype(str)).mean()
        assert error == pytest.approx(state["simple_models"][name]["test"], abs=0.05)
    extended = sweeps.resume(folder, trials=3, quiet=True)
    assert extended.trials["complete"] == 3
    assert all(
        a.items() <= b.items() for a, b in zip(table_of(stored), table_of(folder), strict=False)
    )
    assert all(row.get("forest_weight") in (0, None) for row in table_of(folder)) != bool(
        state["export"]
    )
    assert sweeps.train(folder, out=tmp_path / "last", quiet=True).test == pytest.approx(
        extended.export.test, abs=0.01
    )


def test_a_stored_speech_export_still_decodes():
    export = STORED / "format-4/speech"
    assert sweeps.predict(export, export / "clip.wav")["prediction"].to_pylist() == ["bca ab a"]


def test_a_newer_format_is_refused(table, tmp_path):
    folder = shutil.copytree(table[0], tmp_path / "sweep")
    for path in (folder / "spec.yaml", folder / "best/model/data/model.json"):
        path.write_text(re.sub(r'(format_version"?: )\d+', r"\g<1>99", path.read_text()))
    for opening in (lambda: sweeps.report(folder), lambda: sweeps.predict(folder, table[1])):
        with pytest.raises(sweeps.InputError, match="format 99, from a newer release"):
            opening()
