"""CUDA graphs change no result, and a GPU trains as a CPU does."""

import pytest
import torch

from tests.support import assert_close, job_of, pack_of, saved, train
from tests.test_method_contract import NOISY_MLP
from tests.test_models import BUILT_IN, CONFORMER, SMALL
from trainables.packs import graphs
from trainables.tasks.task import Task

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
def on_gpu(digits, pictures, speech):
    graphs.recordings_of.cache_clear()
    tasks = {"digits": digits, "pictures": pictures} | speech
    return lambda name: Task(tasks[name].dataset, torch.device("cuda"))


@pytest.mark.parametrize(
    ("name", "method"),
    [(n, m) for n in MODELS for m in MEMBERS if (n, m) != ("ctc", "meta-semi")],
)
def test_replayed_passes_equal_plain_ones(on_gpu, tmp_path, monkeypatch, name, method):
    data, model = MODELS[name]
    task, metric = on_gpu(data), "cer" if name == "ctc" else "error"
    job = job_of(method, *MEMBERS[method], model=model, metric=metric)
    for folder in ("recorded", "replayed"):  # the second job finds the first one's graphs
        last, _ = train(job, task, tmp_path / folder)
        assert [progress.state for progress in last.values()] == ["done"] * 2, last[0].traceback
    recorded = pack_of(job, task).recordings.passes
    assert {("predict", 2), ("supervised", 2)} <= {key[:2] for key in recorded}
    monkeypatch.setattr(graphs, "recordings_of", lambda _: None)
    train(job, task, tmp_path / "plain")
    for folder in ("recorded", "replayed"):
        for trial in (0, 1):
            assert_close(saved(tmp_path / folder, trial), saved(tmp_path / "plain", trial), 1e-7)


def test_two_passes_may_await_one_loss(on_gpu):
    task = on_gpu("digits")
    replayed, plain = (pack_of(job_of("supervised", SMALL, model=NOISY_MLP), task) for _ in "ab")
    plain.recordings = None
    for pack in (replayed, plain):
        for live in pack.phase("test", 1, [10]):
            first, second = (live.forward(task.labeled(live)) for _ in range(2))
            live.backward((first - second.tanh()).square().mean((1, 2)))
            live.step(live.scalar("alpha"))
    assert replayed.recordings.passes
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
