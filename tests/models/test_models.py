"""Every built-in model, and users' own, under both methods."""

import dataclasses

import pytest
import torch
from safetensors.torch import save_file

from tests.helpers.training import assert_close, job_of, pack_of, plain_copy, saved, train
from tests.methods.test_meta_semi import METHOD, oracle
from trainables.errors import InputError
from trainables.tasks.task import Task
from trainables.worker import run_job

CONFORMER = {"name": "conformer", "width": 16, "blocks": 1, "heads": 2, "kernel": 5}
BUILT_IN = {
    "mlp-on-images": ("pictures", {"name": "mlp", "hidden": [8], "dropout": 0.2}),
    "cnn": ("pictures", {"name": "cnn", "channels": [4, 8], "hidden": 8, "dropout": 0.2}),
    "cnn-13": ("pictures", {"name": "cnn-13", "width": 2}),
    "wrn": ("pictures", {"name": "wrn-28-2", "depth": 10, "widen": 1, "dropout": 0.1}),
    "conformer": ("classify", CONFORMER),
}
OWN = {
    name: (data, {"factory": f"tests.helpers.user_code:{name}"})
    for name, data in {
        "dense": "digits",
        "Awkward": "digits",
        "BackwardOnly": "digits",
        "Viewing": "pictures",
        "Recurrent": "classify",
    }.items()
}
MODELS = BUILT_IN | OWN
SMALL = {"epochs": 2, "labeled_batch": 6, "unlabeled_batch": 6, "precision": "float64"}
PAIRS = {
    "bl-just": [SMALL | {"n1": n, "n2": 3 - n, "n3": 1, "optimizer": "sgd"} for n in (1, 2)],
    "meta-semi": [SMALL | {"steps_per_epoch": 2, "beta": beta} for beta in (0.7, 2)],
}


@pytest.fixture
def tasks(digits, pictures, speech):
    return {"digits": digits, "pictures": pictures} | speech


def assert_members_equal_alone(job, task, folder, packed):
    assert (len(next(run_job(job, task, folder))) == 2) == packed
    last, _ = train(job, task, folder / "pack")
    assert [progress.state for progress in last.values()] == ["done"] * 2, last[0].traceback
    train(dataclasses.replace(job, members={1: job.members[1]}), task, folder / "alone")
    assert_close(saved(folder / "pack", 1), saved(folder / "alone", 1), 1e-7)


@pytest.mark.parametrize("method", PAIRS)
@pytest.mark.parametrize("name", MODELS)
def test_members_equal_alone_whether_or_not_the_model_packs(tasks, tmp_path, name, method):
    data, model = MODELS[name]
    packed = name not in ("Awkward", "BackwardOnly", "Recurrent")
    assert_members_equal_alone(
        job_of(method, *PAIRS[method], model=model), tasks[data], tmp_path, packed
    )


@pytest.mark.parametrize("loss", ["best-rq", "cpc", "self-labels"])
@pytest.mark.parametrize("model", [CONFORMER, OWN["Recurrent"][1]], ids=["conformer", "own"])
def test_members_equal_alone_on_transcripts(speech, tmp_path, model, loss):
    members = [
        member | {"unsupervised_loss": loss, "confidence_threshold": 0}
        for member in PAIRS["bl-just"]
    ]
    job = job_of("bl-just", *members, model=model, metric="cer")
    assert_members_equal_alone(job, speech["transcribe"], tmp_path, model is CONFORMER)


@pytest.mark.gpu
@pytest.mark.parametrize("method", PAIRS)
@pytest.mark.parametrize("name", BUILT_IN)
def test_on_cuda_members_equal_alone(tasks, tmp_path, name, method):
    data, model = BUILT_IN[name]
    task = Task(tasks[data].dataset, torch.device("cuda"))
    assert_members_equal_alone(job_of(method, *PAIRS[method], model=model), task, tmp_path, True)


@pytest.mark.parametrize("name", MODELS)
def test_meta_semis_weights_equal_the_oracles(tasks, name):
    data, model = MODELS[name]
    pack = pack_of(job_of("meta-semi", PAIRS["meta-semi"][1], model=model), tasks[data])
    METHOD.train_epoch(pack, tasks[data], 1)  # while teacher and student agree, rounding decides
    decisions = []
    for live in pack.phase("test", 1, [4]):
        labeled, mixed, _ = METHOD.mix(live, tasks[data])
        network, state = plain_copy(pack), torch.get_rng_state()
        decisions.append(METHOD.example_weights(live, tasks[data], labeled, mixed)[0])
        live.take_gradient()
        torch.set_rng_state(state)
        assert torch.equal(decisions[-1], oracle(network, labeled, mixed)[0])
    assert 0 < torch.cat(decisions).mean() < 1


@pytest.mark.parametrize("method", PAIRS)
@pytest.mark.parametrize(
    ("data", "model"), [("pictures", {"name": "cnn"}), ("classify", CONFORMER)]
)
def test_both_methods_learn_images_and_sounds(tasks, tmp_path, data, model, method):
    params = {"epochs": 3, "unlabeled_batch": 12} | ({"lr": 0.03} if method == "meta-semi" else {})
    last, _ = train(job_of(method, params, model=model, test=True), tasks[data], tmp_path)
    assert last[0].test.value < 0.2


@pytest.mark.parametrize(("name", "millions"), [("wrn-28-2", 1.47), ("cnn-13", 3.12)])
def test_the_papers_networks_have_their_published_sizes(name, millions):
    from trainables.models import parse_model

    weights = sum(w.numel() for w in parse_model({"name": name}).build((3, 32, 32)).parameters())
    assert weights / 1e6 == pytest.approx(millions, abs=0.01)


@pytest.mark.parametrize("prefix", ["", "backbone."])
def test_init_sets_the_backbone_and_leaves_the_heads_fresh(digits, tmp_path, prefix):
    model = OWN["dense"][1] | {"init": str(tmp_path / "weights.safetensors")}
    weights = {"0.weight": torch.full((16, 64), 0.5), "0.bias": torch.ones(16)}
    head = {"supervised.bias": torch.zeros(3)}
    save_file({prefix + name: tensor for name, tensor in weights.items()} | head, model["init"])
    state = pack_of(job_of("supervised", {}, model=model), digits).state_dict(0)
    assert all(torch.equal(state[f"backbone.{name}"], tensor) for name, tensor in weights.items())
    with pytest.raises(InputError, match=r"0\.weight is \[8, 64\], but .* has \[16, 64\]"):
        pack_of(job_of("supervised", {}, model=model | {"width": 8}), digits)


def test_balanced_error_is_the_mean_of_the_classes_errors(digits):
    full = digits.dataset.test
    kept = (full.labels < 2) | (full.rows % 4 == 0)
    split = dataclasses.replace(full, rows=full.rows[kept], labels=full.labels[kept])
    pack = pack_of(job_of("supervised", {}), digits)
    plain, balanced = (digits.score(pack, split, m)[0][0] for m in ("error", "balanced_error"))
    expected = sum(plain.mistakes[split.labels == c].mean() for c in range(10)) / 10
    assert plain.value != balanced.value == pytest.approx(expected)


@pytest.mark.parametrize("method", PAIRS)
def test_batch_norm_keeps_its_statistics_where_the_weights_are_frozen(digits, tmp_path, method):
    model = {"factory": "tests.helpers.user_code:frozen_below"}
    train(job_of(method, *PAIRS[method], model=model), digits, tmp_path)
    means = [saved(tmp_path, 0)[f"model/backbone.{n}.running_mean"] for n in ("0.1", "1", "2")]
    assert [bool(mean.any()) for mean in means] == [False, False, True]
