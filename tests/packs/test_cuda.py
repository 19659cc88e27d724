"""CUDA graphs change no result, and a GPU trains as a CPU does."""

from pathlib import Path

import numpy as np
import pytest
import torch

from tests.helpers.training import CPU, assert_close, job_of, pack_of, saved, train
from tests.methods.test_method_contract import NOISY_MLP
from tests.models.test_models import BUILT_IN, CONFORMER, OWN, SMALL
from trainables import cuda
from trainables.cuda import GRAPHS
from trainables.process import configured_torch
from trainables.serving import predictor
from trainables.tasks.loader import BatchLoader
from trainables.tasks.task import Task
from trainables.timing import measure_pace
from trainables.worker import run_job

pytestmark = pytest.mark.gpu
MODELS = BUILT_IN | {"noisy-mlp": ("digits", NOISY_MLP), "ctc": ("transcribe", CONFORMER)}
SELF_LABELS = SMALL | {"unsupervised_loss": "self-labels", "confidence_threshold": 0, "n3": 2}
MEMBERS = {
    "bl-just": [SELF_LABELS | {"n1": n, "n2": 12 - n, "optimizer": "sgd"} for n in (2, 8)],
    "meta-semi": [
        SMALL | {"steps_per_epoch": 6, "beta": beta, "consistency": 0.5, "lr": 0.02}
        for beta in (0.7, 2)
    ],
}


@pytest.fixture
def on_gpu(digits, pictures, speech, monkeypatch):
    GRAPHS.reset()
    monkeypatch.setattr(cuda, "_EAGER_CALLS", 3)
    tasks = {"digits": digits, "pictures": pictures} | speech
    return lambda name: Task(tasks[name].dataset, torch.device("cuda"))


@pytest.mark.parametrize(
    ("name", "method"),
    [(n, m) for n in MODELS for m in MEMBERS if (n, m) != ("ctc", "meta-semi")],
)
def test_replayed_passes_equal_plain_ones(on_gpu, tmp_path, name, method):
    data, model = MODELS[name]
    task, metric = on_gpu(data), "cer" if name == "ctc" else "error"
    job = job_of(method, *MEMBERS[method], model=model, metric=metric)
    for folder in ("recorded", "replayed"):  # the second job finds the first one's graphs
        last, _ = train(job, task, tmp_path / folder)
        assert [progress.state for progress in last.values()] == ["done"] * 2, last[0].traceback
    assert {(2, "predict"), (2, "supervised")} <= {key[1:3] for key in GRAPHS.kept}
    assert any(callable(key[0]) for key in GRAPHS.kept) == (data != "digits")  # the views
    GRAPHS.disable()
    train(job, task, tmp_path / "plain")
    for folder in ("recorded", "replayed"):
        for trial in (0, 1):
            assert_close(saved(tmp_path / folder, trial), saved(tmp_path / "plain", trial), 1e-7)


def test_two_passes_may_await_one_loss(on_gpu):
    task = on_gpu("digits")
    replayed, plain = (pack_of(job_of("supervised", SMALL, model=NOISY_MLP), task) for _ in "ab")
    plain.layout.architecture = None
    for pack in (replayed, plain):
        for live in pack.phase("test", 1, [10]):
            first, second = (live.forward(task.labeled(live)) for _ in range(2))
            live.backward((first - second.tanh()).square().mean((1, 2)))
            live.step(live.scalar("alpha"))
    assert GRAPHS.kept
    assert_close(replayed.state, plain.state)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("method", MEMBERS)
@pytest.mark.parametrize(
    ("data", "model"),
    [("digits", {"name": "mlp"}), ("pictures", {"name": "cnn"}), ("classify", CONFORMER)],
)
def test_packs_learn(on_gpu, tmp_path, data, model, method, precision):
    params = {"epochs": 4, "precision": precision} | ({"lr": 0.03} if method == "meta-semi" else {})
    job = job_of(method, params, params | {"weight_decay": 0}, model=model, test=True)
    last, _ = train(job, on_gpu(data), tmp_path)
    assert max(progress.test.value for progress in last.values()) < 0.25


@pytest.mark.parametrize("method", MEMBERS)
@pytest.mark.parametrize("name", ["noisy-mlp", "cnn", "wrn"])
def test_a_seed_repeats_to_the_bit_in_float32(on_gpu, tmp_path, name, method):
    data, model = MODELS[name]
    members = [member | {"precision": "float32"} for member in MEMBERS[method]]
    with configured_torch(1):
        for folder in "ab":  # the second replays what the first ran plainly
            train(job_of(method, *members, model=model), on_gpu(data), tmp_path / folder)
    assert_close(saved(tmp_path / "a", 1), saved(tmp_path / "b", 1), 0)


def test_a_pack_that_outgrows_its_share_drops_the_graphs_and_is_split(on_gpu, tmp_path):
    task, fitting, (_, total) = on_gpu("digits"), {}, torch.cuda.mem_get_info()
    train(job_of("supervised", {"epochs": 1}), task, tmp_path / "small")
    assert GRAPHS.kept
    members = [{"epochs": 1, "n2": 5, "n3": 0}] * 8
    job = job_of("supervised", *members, model={"name": "mlp", "hidden": [2048, 2048]})
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 4e8) / total)
    try:
        states = [p.state for reports in run_job(job, task, tmp_path, fitting) for p in reports]
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert states.count("done") == 8 and not GRAPHS.kept
    assert 1 <= max(fitting.values()) < 8


def test_an_export_predicts_as_on_a_cpu(digits, monkeypatch):
    data, rows = (
        Path(__file__).parents[1] / "stored/format-1/best/model/data",
        digits.dataset.inputs,
    )
    on_cuda = predictor.Predictor(data)
    monkeypatch.setattr(predictor, "default_device", lambda: CPU)
    found, expected = (each.run(rows).to_pydict() for each in (on_cuda, predictor.Predictor(data)))
    assert next(on_cuda.members["network"].network.parameters()).is_cuda
    assert found.pop("prediction") == expected.pop("prediction")
    assert_close(found, expected, 1e-5)


def test_steps_can_be_timed(on_gpu):
    job = job_of("bl-just", *MEMBERS["bl-just"], model=MODELS["cnn"][1])
    assert measure_pace(job, on_gpu("pictures")).step > 0


@pytest.mark.parametrize("loss", ["best-rq", "cpc", "infonce", "self-labels"])
def test_each_lower_loss_in_pieces_equals_plain_passes(on_gpu, tmp_path, loss):
    members = [m | {"unsupervised_loss": loss, "micro_batch": 3} for m in MEMBERS["bl-just"]]
    job = job_of("bl-just", *members, model=CONFORMER, metric="cer")
    for folder in ("replayed", "plain"):
        last, _ = train(job, on_gpu("transcribe"), tmp_path / folder)
        assert [progress.state for progress in last.values()] == ["done"] * 2, last[0].traceback
        assert GRAPHS.disable() == (folder == "replayed")
    assert_close(saved(tmp_path / "replayed", 1), saved(tmp_path / "plain", 1), 1e-7)


@pytest.mark.parametrize("loss", ["self-labels", "self-labels+best-rq"])
def test_a_teachers_transcripts_equal_those_of_plain_passes(on_gpu, tmp_path, loss):
    members = [m | {"unsupervised_loss": loss, "teacher_decay": 0.9} for m in MEMBERS["bl-just"]]
    job = job_of(
        "bl-just", *members, model=CONFORMER | {"subsampling": "convolution"}, metric="wer"
    )
    for folder in ("replayed", "plain"):
        last, _ = train(job, on_gpu("free"), tmp_path / folder)
        assert [progress.state for progress in last.values()] == ["done"] * 2, last[0].traceback
        assert GRAPHS.disable() == (folder == "replayed")
    assert_close(saved(tmp_path / "replayed", 1), saved(tmp_path / "plain", 1), 1e-7)


@pytest.mark.parametrize("method", MEMBERS)
@pytest.mark.parametrize("name", OWN)
def test_users_models_train_and_are_never_recorded(on_gpu, tmp_path, name, method):
    data, model = OWN[name]
    last, _ = train(job_of(method, *MEMBERS[method], model=model), on_gpu(data), tmp_path)
    assert [progress.state for progress in last.values()] == ["done"] * 2, last[0].traceback
    assert all(callable(key[0]) for key in GRAPHS.kept)  # the views alone


@pytest.mark.parametrize(("share", "is_resident"), [(0.2, True), (0.3, False)])
def test_data_is_sized_against_the_workers_fraction_and_copied_once(share, is_resident):
    device, cap = torch.device("cuda"), 1 << 30
    inputs = np.random.default_rng(0).random((int(share * cap) // 4096, 1024), np.float32)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    held, total = torch.cuda.memory_allocated(), torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + cap) / total)
    try:
        loader = BatchLoader(inputs, None, {}, device)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    taken = (torch.cuda.max_memory_allocated() - held) / inputs.nbytes
    assert taken == pytest.approx(is_resident, abs=0.05)
    rows = np.array([0, len(inputs) - 1])
    assert (loader.batch(rows, torch.float32).inputs.cpu().numpy() == inputs[rows]).all()
