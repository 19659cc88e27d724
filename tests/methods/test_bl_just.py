"""BL-JUST against the paper's updates, written out by hand on an ordinary module."""

import pytest
import torch
from torch.nn.functional import cross_entropy, normalize

from tests.helpers.training import assert_close, job_of, pack_of, plain_copy, train
from trainables.methods import get_method
from trainables.packs.pack import Pack

K = 3
RATES = {"rho": 0.07, "alpha": 0.05, "tau": 0.02}
ALL = RATES | {"n1": 2, "n2": 3, "n3": 2, "gamma_max": 1.5, "gamma": 0.4}
EXACT = {"epochs": K, "optimizer": "sgd", "weight_decay": 0, "precision": "float64"}


class Paper:
    """Takes only its batches from the product, through a pack that never trains."""

    def __init__(self, job, task):
        self.task, self.source = task, pack_of(job, task)
        self.network = plain_copy(self.source)
        self.theta, self.phi, self.eta = (
            [] if part is None else list(part.parameters())
            for part in (self.network.backbone, self.network.supervised, self.network.unsupervised)
        )

    def f(self, keyed):
        batch = self.task.labeled(keyed)
        logits = self.network.supervised(self.network.backbone(batch.inputs))
        return cross_entropy(logits, batch.targets.argmax(1))

    def g(self, keyed):
        batch = self.task.unlabeled(keyed)
        views = [self.task.view(keyed, batch).inputs for _ in range(2)]
        a, b = (normalize(self.network.unsupervised(self.network.backbone(v))) for v in views)
        own = torch.arange(len(a))
        return (cross_entropy(a @ b.T / 0.2, own) + cross_entropy(b @ a.T / 0.2, own)) / 2

    def explore(self, k, n1):
        for keyed in self.source.phase("explore", k, [n1]):
            moved = self.theta + self.eta
            descend(moved, torch.autograd.grad(self.g(keyed), moved), RATES["rho"])

    def joint(self, k, n2, gamma):
        for keyed in self.source.phase("joint", k, [n2]):
            cut = len(self.theta)
            df = torch.autograd.grad(self.f(keyed), self.theta + self.phi)
            if gamma:
                dg = torch.autograd.grad(self.g(keyed), self.theta + self.eta)
                descend(self.theta + self.eta, dg, RATES["alpha"] * gamma)
            descend(self.theta, df[:cut], RATES["alpha"])
            descend(self.phi, df[cut:], RATES["alpha"])

    def finetune(self, k, n3):
        for keyed in self.source.phase("finetune", k, [n3]):
            moved = self.theta + self.phi
            descend(moved, torch.autograd.grad(self.f(keyed), moved), RATES["tau"])


@torch.no_grad()
def descend(weights, gradients, rate):
    for weight, gradient in zip(weights, gradients, strict=True):
        weight -= rate * gradient


@pytest.mark.parametrize("finetune", ["end", "each_epoch"])
@pytest.mark.parametrize(
    ("name", "n1", "n2", "gammas"),
    [
        ("bl-just", 2, 3, [0, 0.5, 1.0]),
        ("supervised", 0, 3, [0, 0, 0]),
        ("pretrain-finetune", 2, 0, [0, 0, 0]),
        ("just", 0, 3, [0.4, 0.4, 0.4]),
        ("alternating", 2, 3, [0, 0, 0]),
    ],
)
def test_equals_the_papers_updates(digits, name, n1, n2, gammas, finetune):
    method = get_method(name)
    params = {key: value for key, value in ALL.items() if key in method.params.model_fields}
    job = job_of(name, params | EXACT | {"finetune": finetune})
    pack, paper = pack_of(job, digits), Paper(job, digits)
    for k in range(1, K + 1):
        paper.explore(k, n1)
        paper.joint(k, n2, gammas[k - 1])
        if finetune == "each_epoch":
            paper.finetune(k, 2)
        method.train_epoch(pack, digits, k)
        assert_close(pack.state_dict(0), dict(paper.network.state_dict()), 1e-12)
    assert method.last_epoch(pack.shared) == K + (finetune == "end")
    if finetune == "end":
        paper.finetune(K + 1, 2)
        method.train_epoch(pack, digits, K + 1)
        assert_close(pack.state_dict(0), dict(paper.network.state_dict()), 1e-12)


def test_a_cosine_schedule_lowers_rho_and_alpha_by_epoch_and_tau_by_step(digits, monkeypatch):
    rates, method = [], get_method("bl-just")
    monkeypatch.setattr(Pack, "step", lambda _, rate: rates.append(rate.item()))
    params = RATES | EXACT | {"n1": 1, "n2": 1, "n3": 2, "schedule": "cosine"}
    pack = pack_of(job_of("bl-just", params), digits)
    for k in range(1, K + 2):
        method.train_epoch(pack, digits, k)
    by_epoch = [RATES[rate] * fraction for fraction in (1, 0.75, 0.25) for rate in ("rho", "alpha")]
    assert rates == pytest.approx([*by_epoch, RATES["tau"], RATES["tau"] / 2])


@pytest.mark.parametrize(
    ("lengths", "epoch", "still"),
    [
        ({"n1": 3, "n2": 0}, 2, "supervised"),
        ({"n1": 0, "n2": 3}, 1, "unsupervised"),
        ({"n1": 3, "n2": 3}, K + 1, "unsupervised"),
    ],
    ids=["explore", "joint-at-gamma-0", "finetune"],
)
def test_a_head_outside_a_phase_stays_still_despite_momentum_and_decay(
    digits, lengths, epoch, still
):
    pack = pack_of(job_of("bl-just", lengths | {"epochs": K, "weight_decay": 0.5}), digits)
    pack.state[f"momentum/{still}"].fill_(1)
    before = {key: tensor.clone() for key, tensor in pack.state.items()}
    get_method("bl-just").train_epoch(pack, digits, epoch)
    for key in before.keys() - {"steps"}:
        assert torch.equal(pack.state[key], before[key]) == key.endswith(f"/{still}"), key


def test_curves_hold_both_losses_and_the_penalty(digits, tmp_path):
    _, curves = train(job_of("bl-just", {"epochs": 4, "gamma_max": 2, "n2": 2}), digits, tmp_path)
    assert [curves[0][k]["gamma"] for k in range(1, 5)] == [0, 0.5, 1, 1.5]
    assert {"supervised_loss", "unsupervised_loss", "validation"} < curves[0][4].keys()
    assert curves[0][5].keys() == {"supervised_loss", "validation", "validation_loss"}


def test_the_default_space_has_all_seven_and_a_pack_may_differ_in_them(digits):
    seven = {"gamma_max", "alpha", "rho", "tau", "n1", "n2", "n3"}
    method = get_method("bl-just")
    searched = {k for k, v in method.space(digits.dataset).items() if isinstance(v, dict)}
    assert seven <= searched <= method.params.per_member
