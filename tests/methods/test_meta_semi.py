"""Meta-Semi's forward-mode form against the literal second-order one."""

import copy
import math
from dataclasses import replace

import pytest
import torch
from torch.func import functional_call
from torch.nn.functional import cross_entropy

from tests.helpers.training import CPU, SMALL_MLP, assert_close, job_of, pack_of, plain_copy, train
from trainables.methods import get_method
from trainables.packs.derivatives import differentiable_kernels
from trainables.tasks.task import Task

METHOD = get_method("meta-semi")
EXACT = {"precision": "float64", "epochs": 2, "steps_per_epoch": 6}


@differentiable_kernels(recurrent=True)
def oracle(network, labeled, mixed, member=0):
    """Take a virtual SGD step on Σ w·ℓ at w = 0, and keep j if ∂L/∂w_j ≤ 0.

    Returns w and the losses ℓ. Dropout is drawn in the product's order: for L, then for ℓ.
    """
    named = {name: p for name, p in network.named_parameters() if p.requires_grad}
    given = labeled.inputs[member], labeled.lengths
    held = {name: buffer.clone() for name, buffer in network.named_buffers()}
    for_labeled = torch.get_rng_state()
    functional_call(network, copy.deepcopy(held), given)
    logits = network(mixed.inputs[member], mixed.lengths)
    losses = cross_entropy(logits, mixed.targets[member], reduction="none")
    after = torch.get_rng_state()

    w = torch.zeros_like(losses, requires_grad=True)
    gradients = torch.autograd.grad(
        (w * losses).sum(), list(named.values()), create_graph=True, materialize_grads=True
    )
    stepped = {name: p - 0.1 * g for (name, p), g in zip(named.items(), gradients, strict=True)}
    torch.set_rng_state(for_labeled)
    logits = functional_call(network, stepped | held, given)
    [jvp] = torch.autograd.grad(
        cross_entropy(logits, labeled.targets[member]), w, retain_graph=True
    )
    torch.set_rng_state(after)
    return (jvp <= 0).double(), losses


MODELS = {
    "plain": SMALL_MLP,
    "batch-norm": SMALL_MLP | {"batch_norm": True},
    "dropout": SMALL_MLP | {"dropout": 0.3},
}


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("model", MODELS)
def test_weights_equal_the_oracles(digits, model, size):
    members = [EXACT | {"beta": 0.3 * 3**i} for i in range(size)]
    pack = pack_of(job_of("meta-semi", *members, model=MODELS[model]), digits)
    METHOD.train_epoch(pack, digits, 1)
    for live in pack.phase("test", 1, [5] * size):
        labeled, mixed, _ = METHOD.mix(live, digits)
        networks, state = [plain_copy(pack, i) for i in range(size)], torch.get_rng_state()
        weights = METHOD.example_weights(live, digits, labeled, mixed)
        live.take_gradient()
        for member, network in enumerate(networks):
            torch.set_rng_state(state)
            assert torch.equal(weights[member], oracle(network, labeled, mixed, member)[0])
            assert 0 < weights[member].sum() < len(mixed)


@pytest.mark.parametrize("model", MODELS)
def test_whole_run_equals_the_literal_loop(digits, model):
    """Covers the loss, the schedule, the teacher and batch-norm statistics advancing once."""
    params = EXACT | {"lr": 0.2, "teacher_decay": 0.7, "weight_decay": 0.01}
    job = job_of("meta-semi", params, model=MODELS[model])
    pack, source = pack_of(job, digits), pack_of(job, digits)
    network = plain_copy(pack)
    teacher = copy.deepcopy(network).eval()
    source.predict = lambda batch, averaged: teacher(batch.inputs).detach()[None]
    optimizer = torch.optim.SGD(network.parameters(), 1, 0.9, nesterov=True, weight_decay=0.01)
    for epoch in (1, 2):
        for step, keyed in enumerate(source.phase("meta", epoch, [6]), 6 * (epoch - 1)):
            w, losses = oracle(network, *METHOD.mix(keyed, digits)[:2])
            optimizer.zero_grad()
            ((w * losses).sum() / w.sum()).backward()
            optimizer.param_groups[0]["lr"] = 0.2 * (1 + math.cos(math.pi * step / 12)) / 2
            optimizer.step()
            for name, average in teacher.state_dict().items():
                present = network.state_dict()[name]
                average.copy_(0.7 * average + 0.3 * present if average.dim() else present)
        METHOD.train_epoch(pack, digits, epoch)
    assert_close(pack.state_dict(0), dict(network.state_dict()))
    assert_close(pack.state_dict(0, averaged=True), dict(teacher.state_dict()))


def test_mixing_blends_inputs_and_targets_by_one_lambda(digits):
    pack = pack_of(job_of("meta-semi", EXACT | {"beta": 5}), digits)
    plain = digits.labeled(next(pack.phase("test", 1, [1])))
    labeled, mixed, unlabeled = METHOD.mix(next(pack.phase("test", 1, [1])), digits)
    # Solve for the matrix that mixed the inputs: it must have mixed the targets too.
    mixer = torch.linalg.lstsq(plain.inputs.T, labeled.inputs[0].T).solution.T
    assert_close(mixer @ plain.targets, labeled.targets[0])
    assert len(mixer.round(decimals=6).abs().unique()) <= 4  # 0, λ, 1 − λ and perhaps 1
    assert len(mixed) == len(labeled) + len(unlabeled) == 32 + 96
    assert_close(mixed.targets.sum(1), plain.targets.sum(0) + unlabeled.targets.sum(1))


def test_nothing_kept_means_no_step(digits, monkeypatch):
    pack = pack_of(job_of("meta-semi", EXACT, EXACT), digits)
    METHOD.train_epoch(pack, digits, 1)
    before, weigh = copy.deepcopy(pack.state), METHOD.example_weights
    monkeypatch.setattr(
        METHOD, "example_weights", lambda *args: weigh(*args) * torch.tensor([[0], [1]])
    )
    METHOD.train_epoch(pack, digits, 2)
    for key in ("weights/backbone", "momentum/backbone"):
        assert torch.equal(pack.state[key][0], before[key][0])
        assert not torch.equal(pack.state[key][1], before[key][1])


def test_the_teacher_labels_the_originals_at_its_temperature(digits):
    members = [EXACT | {"teacher_temperature": t, "noise": t} for t in (1, 0.25)]
    pack = pack_of(job_of("meta-semi", *members), digits)
    keyed = next(pack.phase("test", 1, [1, 1]))
    digits.labeled(keyed)
    logits = plain_copy(pack)(digits.unlabeled(keyed).inputs)
    *_, unlabeled = METHOD.mix(next(pack.phase("test", 1, [1, 1])), digits)
    assert_close(unlabeled.targets, torch.stack([logits, 4 * logits]).softmax(-1))


def test_it_beats_the_same_training_without_the_pool(digits, tmp_path):
    """The control's pool is its labelled rows, so it keeps MixUp, the teacher and the meta step."""
    params = {"steps_per_epoch": 40, "lr": 0.2, "teacher_temperature": 0.5, "teacher_decay": 0.8}
    job = job_of("meta-semi", params, model={"name": "mlp"}, test=True)
    data, errors = digits.dataset, []
    for name, pool in (("pool", data.unlabeled), ("none", data.labeled.rows)):
        last, _ = train(job, Task(replace(data, unlabeled=pool), CPU), tmp_path / name)
        errors.append(last[0].test.value)
    assert errors[0] < 0.75 * errors[1]
