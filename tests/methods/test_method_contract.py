"""What every registered method must do. A new method inherits these tests."""

import dataclasses

import pytest
import torch

from tests.helpers.training import SMALL_MLP, assert_close, job_of, saved, train
from trainables import worker
from trainables.methods import METHODS, get_method
from trainables.tasks.task import Task

pytestmark = pytest.mark.parametrize("name", METHODS)
NOISY_MLP = SMALL_MLP | {"batch_norm": True, "dropout": 0.2}
SHORT = {"epochs": 3, "steps_per_epoch": 4, "n1": 3, "n2": 3, "n3": 3, "precision": "float64"}
RATES = ("lr", "alpha", "rho", "tau")


def own(name, params):
    return {k: v for k, v in params.items() if k in get_method(name).params.model_fields}


def varied(name, **shared):
    """Return four members that differ in every per-member parameter, zeros included."""
    params = get_method(name).params
    members = []
    for index in range(4):
        member = own(name, SHORT | shared)
        for offset, key in enumerate(sorted(params.per_member & params.model_fields.keys())):
            turn, default = (index * (1 + offset % 2 * 2) + offset) % 4, getattr(params(), key)
            if isinstance(default, int):
                member[key] = turn * 2
            elif key in (*RATES, "beta", "teacher_decay", "teacher_temperature"):
                member[key] = default * (turn + 1) / 4
            else:
                member[key] = (default or 0.9) * turn / 3
        members.append(member)
    return members


def assert_same_curves(actual, expected):
    assert actual.keys() == expected.keys()
    for epoch, point in expected.items():
        assert actual[epoch] == pytest.approx(point, rel=1e-7, abs=1e-9)


def test_learns_digits(digits, tmp_path, name):
    params = own(name, {"epochs": 6, "n3": 100, "tau": 3e-3})
    last, _ = train(job_of(name, params, model={"name": "mlp"}, test=True), digits, tmp_path)
    assert last[0].test.value < 0.25


def test_repeats_under_a_seed_and_differs_across_seeds(digits, tmp_path, name):
    curves = [
        train(job_of(name, own(name, SHORT), seed=seed), digits, tmp_path / str(i))[1]
        for i, seed in enumerate([1, 1, 2])
    ]
    assert curves[0] == curves[1] != curves[2]


@pytest.mark.parametrize("model", [SMALL_MLP, NOISY_MLP], ids=["plain", "noisy"])
def test_members_equal_the_same_trials_alone(digits, tmp_path, name, model):
    members = varied(name)
    job = job_of(name, *members, model=model)
    # Were the pack to raise, its members would be retried alone and prove nothing.
    assert {len(r) for r in worker.run_job(job, digits, tmp_path)} == {4}
    last, curves = train(job, digits, tmp_path / "pack")
    method = get_method(name)
    for trial, member in enumerate(members):
        _, alone = train(job_of(name, member, model=model), digits, tmp_path / str(trial))
        assert_same_curves(curves[trial], alone[0])
        assert_close(saved(tmp_path / "pack", trial), saved(tmp_path / str(trial), 0), 1e-7)
        assert last[trial].steps == method.steps(method.params(**member))


def test_stopped_and_resumed_equals_unbroken(digits, tmp_path, name):
    job = job_of(name, *varied(name), model=NOISY_MLP)
    _, unbroken = train(job, digits, tmp_path / "unbroken")
    folder = tmp_path / "broken"
    folder.mkdir()
    for members, epochs in (((0, 1), 1), ((2,), 2)):  # and trial 3 never started
        part = dataclasses.replace(job, members={i: job.members[i] for i in members})
        reports = worker.run_job(part, digits, folder)
        for _ in range(epochs):
            next(reports)
        reports.close()
    assert {path.stem for path in folder.iterdir()} == {"0", "1", "2"}
    first_reports = {}
    for reports in worker.run_job(job, digits, folder):
        first_reports = {p.trial: list(p.curve) for p in reports} | first_reports
    assert first_reports[2] == [1, 2]  # from its checkpoint, not from the start
    _, resumed = train(job, digits, folder)
    for trial in job.members:
        assert_same_curves(resumed[trial], unbroken[trial])
        assert_close(saved(folder, trial), saved(tmp_path / "unbroken", trial), 1e-7)


def test_a_diverging_member_fails_at_once_and_alone(digits, tmp_path, name):
    good = own(name, SHORT | {"optimizer": "nesterov"})
    wild = good | own(name, dict.fromkeys(RATES, 1e200))
    last, curves = train(job_of(name, wild, good), digits, tmp_path / "pack")
    assert (last[0].state, last[1].state) == ("diverged", "done")
    assert "epoch 1" in last[0].reason
    assert_same_curves(curves[1], train(job_of(name, good), digits, tmp_path / "alone")[1][0])


def test_a_raising_member_fails_alone(digits, tmp_path, name, monkeypatch):
    real = METHODS[name].train_epoch

    def train_epoch(self, pack, task, epoch):
        if epoch == 2 and 1 in pack.trials:
            raise RuntimeError("only trial 1 is at fault")
        real(self, pack, task, epoch)

    job = job_of(name, *varied(name))
    _, expected = train(job, digits, tmp_path / "sound")
    monkeypatch.setattr(METHODS[name], "train_epoch", train_epoch)
    last, curves = train(job, digits, tmp_path / "faulty")
    assert [last[trial].state for trial in range(4)] == ["done", "raised", "done", "done"]
    assert last[1].reason == "RuntimeError: only trial 1 is at fault"
    assert_same_curves(curves[3], expected[3])


def test_micro_batches_change_nothing_where_examples_are_independent(digits, tmp_path, name):
    params = own(name, SHORT | {"labeled_batch": 30, "unlabeled_batch": 7})  # InfoNCE's is whole
    _, whole = train(job_of(name, params), digits, tmp_path / "whole")
    _, pieces = train(job_of(name, params | {"micro_batch": 8}), digits, tmp_path / "pieces")
    assert_same_curves(pieces[0], whole[0])


def test_bfloat16_trains_close_to_float32(digits, tmp_path, name):
    losses = []
    for precision in ("float32", "bfloat16"):
        params = own(name, SHORT | {"precision": precision})
        _, curves = train(job_of(name, params, params), digits, tmp_path / precision)
        losses.append(curves[0][3]["validation_loss"])
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.05)


@pytest.mark.gpu
def test_on_cuda_members_equal_the_same_trials_alone(digits, tmp_path, name):
    task, members = Task(digits.dataset, torch.device("cuda")), varied(name)
    last, curves = train(job_of(name, *members, model=NOISY_MLP), task, tmp_path / "pack")
    assert {progress.state for progress in last.values()} == {"done"}
    _, alone = train(job_of(name, members[1], model=NOISY_MLP), task, tmp_path / "alone")
    assert_same_curves(curves[1], alone[0])
