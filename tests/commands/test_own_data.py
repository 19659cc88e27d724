"""Users' data, models and methods through the commands."""

import shutil
from pathlib import Path

import pytest

import sweeps
from dashboards.text import describe_plan
from sweeps.spec.loading import load_spec
from sweeps.spec.preparing import prepare
from tests.data.test_tables import HEADER, ROWS, text
from tests.helpers import samples
from tests.helpers.sweeps import QUICK, semisweep, spec_file, summary_of, sweep_here, table_of

PLAIN_SEARCH = {f"search.{key}": value for key, value in QUICK["search"].items()}


@pytest.fixture
def sources(tmp_path):
    rows = [[f"p{i % 9}", *row[:3], "rare" if i < 6 else "usual"] for i, row in enumerate(ROWS)]
    (tmp_path / "visits #1.csv").write_text(text(rows, ["Patient", *HEADER[:3], "kind: no"]))
    return {
        "table": tmp_path / "visits #1.csv",
        "image": samples.picture_folder(tmp_path / "shapes"),
        "audio": samples.manifest(tmp_path),
    }


def test_init_takes_unlabelled_files_and_hides_labels_only_of_a_large_file(sources, tmp_path):
    more = [samples.picture_folder(tmp_path / name, seed) for seed, name in enumerate("ab", 1)]
    options = ["--unlabeled", more[0], "--unlabeled", more[1], "--set", "model.name=cnn"]
    (tmp_path / "spec.yaml").write_text(semisweep("init", sources["image"], *options).stdout)
    prepared = prepare(load_spec(tmp_path / "spec.yaml"))
    sizes = {"labeled": 48, "unlabeled": 120, "validation": 12, "test": 12}
    assert (prepared.spec.method, prepared.dataset.sizes()) == ("bl-just", sizes)
    for count, hides in ((300, False), (3000, True)):
        rows = "".join(f"{row * 7919 % 1009 / 3},{row % 2}\n" for row in range(count))
        (tmp_path / "rows.csv").write_text(f"size,label\n{rows}")
        assert ("\n  labeled:" in sweeps.init(tmp_path / "rows.csv")) == hides


@pytest.mark.parametrize(
    ("kind", "model", "metric"),
    [("table", "mlp", "error"), ("image", "cnn", "error"), ("audio", "conformer", "wer")],
)
def test_init_prints_a_spec_that_passes_check(sources, tmp_path, kind, model, metric):
    options = {"table": ["--target", "kind: no"], "image": ["--set", "model.name=cnn"]}
    result = semisweep("init", sources[kind], *options.get(kind, []))
    (tmp_path / "spec.yaml").write_text(result.stdout)
    assert ("# group: Patient" in result.stdout) == (kind == "table")
    plan = sweeps.check(tmp_path / "spec.yaml")
    assert (plan.model["name"], load_spec(tmp_path / "spec.yaml").search.metric) == (model, metric)
    assert ("set metric to f1" in result.stdout) == (kind == "table")
    assert (plan.method, plan.splits["unlabeled"], plan.refit) == ("supervised", 0, True)
    shown = {
        "table": "rare (6), usual (64)",
        "image": "blob (20)",
        "audio": "Input: audio_filepath",
    }
    for output in (result.stdout, "\n".join(describe_plan(plan.model_dump()))):
        assert shown[kind] in output


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("audio", {"method": "meta-semi"}, "can't learn from transcripts: its MixUp"),
        ("audio", {"model.name": "cnn"}, "cnn takes image data, and this is audio"),
        ("audio", {"search.metric": "error"}, "scored by wer or cer"),
        ("audio", {"params.model.stride": [2, 16]}, "too long for its clip"),
        ("audio", {"params.model.width": [32, 30]}, r"width \(30\) should be a multiple of heads"),
        ("image", {"params.unsupervised_loss": ["infonce", "cpc"]}, "cpc needs audio"),
        ("image", {"params.unsupervised_loss": "self-labels+best-rq"}, "best-rq needs audio"),
        ("image", {"data.task": "transcribe"}, "only audio can be transcribed"),
        ("image", {"data.unlabeled": "digits"}, "holds table data, but .* holds image data"),
        ("image", {"model.factory": "nowhere:build"}, "model.factory: can't load nowhere:build"),
        (
            "image",
            {"model.factory": "tests.helpers.user_code:dense"},
            r"fails on inputs of shape \[1, 16, 16\]",
        ),
        (
            "table",
            {"model.factory": "tests.helpers.user_code:dense", "params.model.wdth": [1, 2]},
            "'wdth'",
        ),
        (
            "table",
            {"model.factory": "tests.helpers.user_code:unflattened"},
            r"should return features \[B, D\]",
        ),
        ("table", {"model.init": "gone.safetensors"}, "not a readable safetensors file"),
        ("table", {"method": "tests.helpers.user_code:dense"}, "should be a subclass"),
    ],
)
def test_what_cannot_train_is_refused_before_ray(sources, kind, changes, message):
    data = {
        "source": sources[kind],
        "labeled": 12,
        "target": "kind: no" if kind == "table" else None,
    }
    with pytest.raises(sweeps.InputError, match=message):
        prepare(load_spec({"method": "bl-just", "data": data}, changes))


@pytest.mark.slow
def test_a_method_and_a_model_beside_the_spec_run_and_resume_from_elsewhere(tmp_path):
    (tmp_path / "project").mkdir()
    shutil.copy(Path(__file__).parents[1] / "helpers/user_code.py", tmp_path / "project/mine.py")
    params = {"model.width": [24, 48], "augment": {"low": 0, "high": 1}, "epochs": 5}
    spec = spec_file(tmp_path / "project", method="mine:Entropy", params=params)
    arguments = ("--set", "model={factory: 'mine:dense'}", "--out", tmp_path / "out")
    result = semisweep("run", spec, *arguments, cwd=tmp_path, ray=False)
    assert (result.returncode, result.stderr) == (0, "")
    original = (tmp_path / "project/mine.py").read_text()
    (tmp_path / "project/mine.py").write_text("raise SystemExit('the edited file was imported')")
    result = semisweep("resume", tmp_path / "out", "--trials", 10, cwd="/", ray=False)
    assert (result.returncode, "mine.py changed after" in result.stderr) == (0, True), result.stderr
    assert (tmp_path / "out/best/model/data/code/mine.py").read_text() == original
    (tmp_path / "project/mine.py").write_text(original)
    assert {trial["model.width"] for trial in table_of(tmp_path / "out")} == {24, 48}
    best = summary_of(tmp_path / "out")["best"]
    assert best["test"] < 0.3
    config = load_spec(tmp_path / "out/best/config.yaml")
    assert config.model["width"] == best["params"]["model.width"]


SHORTER = {"search.trials": 2, "params.epochs": 3, "data.test": 300, "data.validation": 100}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "path", "worst"),
    [
        ("fsdd-bl-just", "fsdd/fsdd.parquet", 0.8),  # empty output scores 1
        ("fashion-mnist-meta-semi", "fashion_mnist/test.parquet", 0.35),
        ("cifar10-bl-just", "cifar10/test.parquet", 0.68),  # chance is 0.9
    ],
)
def test_presets_run_on_real_data(real_data, preset, path, worst, tmp_path):
    with pytest.raises(sweeps.InputError, match=r"--set data\.source=PATH"):
        sweeps.run(preset)
    overrides = PLAIN_SEARCH | SHORTER | {"data.source": real_data(path)}
    summary = sweep_here(tmp_path / "out", preset, overrides)
    assert summary.trials["complete"] == 2
    assert summary.best.test < worst


@pytest.mark.slow
def test_the_paper_scale_presets_take_a_step(real_data):
    batches = PLAIN_SEARCH | {"params.labeled_batch": 2, "params.unlabeled_batch": 2}
    splits = {"data.unlabeled": None, "data.labeled": 1, "data.validation": 1, "data.test": 1}
    source = {"data.source": real_data("LibriSpeech/test-clean")}
    source["params.precision"] = "float32"  # Some CPUs emulate bfloat16, 50 times as slowly.
    plan = sweeps.check("librispeech-paper", overrides=batches | splits | source)
    assert (plan.content[:15], set(plan.splits.values())) == ("clips at 16 kHz", {1})
    splits = {
        "data.labeled": 100,
        "data.validation": 10,
        "data.source": real_data("cifar10/test.parquet"),
    }
    plan = sweeps.check("cifar10-paper", overrides=batches | splits)
    assert (plan.model["name"], plan.classes[0]) == ("wrn-28-2", "airplane")


def test_librispeechs_other_folders_are_found_beside_the_source():
    data = load_spec("librispeech-paper", {"data.source": "/corpus/train-clean-100/"}).data
    assert (data.unlabeled[1], data.test) == ("/corpus/train-other-500", "/corpus/test-clean")
