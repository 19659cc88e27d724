"""The self-labelling lower loss, and the label prior that it aims for."""

import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from sklearn.ensemble import ExtraTreesClassifier
from torch.nn.functional import cross_entropy, ctc_loss

from tests.helpers.training import (
    CPU,
    SMALL_MLP,
    assert_close,
    job_of,
    pack_of,
    plain_copy,
    saved,
    train,
)
from tests.methods.test_method_contract import NOISY_MLP, varied
from tests.models.test_models import CONFORMER, SMALL
from trainables.data.dataset import Split
from trainables.data.label_prior import label_prior, labels_are_known
from trainables.errors import InputError
from trainables.methods import get_method
from trainables.methods.self_labels import SelfLabels
from trainables.tasks.task import Task
from trainables.tasks.transcription import Transcription

OWN = {"unsupervised_loss": "self-labels"}
GOOD = OWN | {"n1": 4, "n2": 30, "alpha": 0.01, "gamma_max": 3, "label_smoothing": 0.1}
GOOD |= {"schedule": "cosine", "confidence_threshold": 0.35}


def labelled_with(task, labels):
    labels = np.array(labels, object if task.dataset.transcribe else int)
    return dataclasses.replace(task.dataset, labeled=Split(np.arange(len(labels)), labels))


def test_the_loss_and_offsets_equal_those_written_out(digits):
    params = OWN | {"precision": "float64", "balance": 40, "confidence_threshold": 0.7}
    pack = pack_of(job_of("bl-just", params), digits)
    for epoch in (1, 2):
        get_method("bl-just").train_epoch(pack, digits, epoch)
    network, g = plain_copy(pack), SelfLabels()
    keyed, offsets = next(pack.phase("test", 1, [1])), network.unsupervised.offsets
    plain = digits.unlabeled(keyed)
    probabilities = (network(plain.inputs) + offsets).softmax(1)
    kept = probabilities.amax(1) >= 0.1 + 0.7 * 0.9
    view = digits.view(keyed, plain, 2).inputs
    expected = (
        cross_entropy(network(view), probabilities.argmax(1), reduction="none") * kept
    ).mean()

    keyed = next(pack.phase("test", 1, [1]))
    assert_close(g.loss(keyed, digits, g.batch(keyed, digits))[0], expected)
    moved = 0.995 * offsets + 0.005 * 40 * (1 - 10 * probabilities.mean(0))
    assert_close(pack.state_dict(0)["unsupervised.offsets"], moved, 1e-7)
    assert 0 < kept.sum() < len(kept) and offsets.any()


def test_a_texts_likelihood_is_ctcs_and_finite_where_it_cannot_fit():
    objective, lengths = Transcription(("a", "b"), None), torch.tensor([6, 2])
    logits = torch.randn(2, 2, 6, 3, generator=torch.Generator().manual_seed(0))
    targets = torch.from_numpy(objective.targets(np.array(["b", "aab"], object)))
    found = objective.likelihoods((logits, lengths), targets)
    for (member, clip, text), value in np.ndenumerate(found):
        scores, wanted = logits[member, clip].log_softmax(1), targets[text][targets[text] > 0]
        loss = ctc_loss(scores, wanted, lengths[clip], torch.tensor(len(wanted)), reduction="sum")
        assert value == pytest.approx(-min(loss.item(), 1e4), rel=1e-5)
    assert not objective.losses((logits, lengths), targets * 0).any()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_members_equal_alone_in_pieces_and_resumed(digits, tmp_path, device):
    task, members = Task(digits.dataset, torch.device(device)), varied("bl-just", **OWN)
    last, _ = train(job_of("bl-just", *members, model=NOISY_MLP), task, tmp_path / "pack")
    method = get_method("bl-just")
    for trial, member in enumerate(members):
        job = job_of("bl-just", member, model=NOISY_MLP)
        for until in (2, None):
            train(dataclasses.replace(job, until=until), task, tmp_path / str(trial))
        assert_close(saved(tmp_path / "pack", trial), saved(tmp_path / str(trial), 0), 1e-7)
        assert last[trial].steps == method.steps(method.params(**member))
    params = OWN | {"epochs": 3, "precision": "float64", "confidence_threshold": 0.2}
    for size in (None, 20):
        train(job_of("bl-just", params | {"micro_batch": size}), task, tmp_path / f"of-{size}")
    assert_close(saved(tmp_path / "of-None", 0), saved(tmp_path / "of-20", 0), 1e-7)


@pytest.mark.parametrize("data", ["digits", "transcribe", "classify"])
def test_one_pass_over_both_batches_equals_a_pass_each(digits, speech, data):
    task = digits if data == "digits" else speech[data]
    model = SMALL_MLP if data == "digits" else CONFORMER | {"dropout": 0}
    params = OWN | SMALL | {"n1": 0, "n2": 4, "confidence_threshold": 0, "optimizer": "sgd"}
    job = job_of("bl-just", params, params | {"gamma_max": 5, "noise": 0.1}, model=model)
    joined, apart = pack_of(job, task), pack_of(job, task)
    assert joined.layout.independent_examples
    apart.layout.independent_examples = False
    for pack in (joined, apart):
        get_method("bl-just").train_epoch(pack, task, 2)
    assert_close(joined.state, apart.state)
    assert_close(joined.take_records(), apart.take_records())


def test_an_untrained_head_gives_no_labels(digits):
    pack = pack_of(job_of("bl-just", OWN | {"n1": 5, "n2": 2}), digits)
    for epoch, steps in ((1, 2), (2, 9)):
        get_method("bl-just").train_epoch(pack, digits, epoch)
        assert pack.state["steps"].item() == steps
    with pytest.raises(InputError, match="unsupervised_loss"):
        get_method("pretrain-finetune").params.parse(OWN)


def validation_errors(task, folder, *members):
    _, curves = train(job_of("bl-just", *members, model={"name": "mlp"}), task, folder)
    return [curve[max(curve)]["validation"] for curve in curves.values()]


def test_it_beats_the_same_training_without_the_pool(digits, tmp_path):
    own, without = validation_errors(digits, tmp_path, GOOD, GOOD | {"n1": 0, "gamma_max": 0})
    assert own < 0.75 * without


def test_a_pool_with_another_prior_is_bent_less_by_a_lower_balance(digits, tmp_path):
    pool = digits.dataset.unlabeled
    skewed = pool[(load_digits().target[pool] < 3) | (pool % 8 == 0)]
    task = Task(dataclasses.replace(digits.dataset, unlabeled=skewed), CPU)
    low, high = validation_errors(task, tmp_path, GOOD | {"balance": 0.3}, GOOD | {"balance": 30})
    assert low < 0.75 * high


def test_it_learns_to_transcribe(speech, tmp_path):
    params = OWN | {"epochs": 5, "n1": 3, "n2": 15, "alpha": 0.01, "gamma_max": 1}
    model = {"name": "conformer", "width": 32, "blocks": 1}
    job = job_of("bl-just", params, model=model, metric="wer", test=True)
    last, curves = train(job, speech["transcribe"], tmp_path)
    assert last[0].test.value < 0.2
    assert curves[0][5]["kept"] > 0.9


@pytest.mark.parametrize(
    ("counts", "expected"),
    [([5, 5], [0.5, 0.5]), ([11, 9], [0.5, 0.5]), ([90, 10], [0.89375, 0.10625])],
)
def test_the_prior_follows_the_labels_only_beyond_chance(speech, counts, expected):
    labels, prior = label_prior(labelled_with(speech["transcribe"], np.repeat(["a", "b"], counts)))
    assert (labels.tolist(), prior.tolist()) == (["a", "b"], pytest.approx(expected))


@given(labels=st.lists(st.integers(0, 9), min_size=1, max_size=300))
def test_every_class_has_some_prior_and_the_commonest_the_largest(digits, labels):
    _, prior = label_prior(labelled_with(digits, labels))
    assert (len(prior), prior.sum()) == (10, pytest.approx(1))
    assert prior.min() > 0 and prior[np.bincount(labels).argmax()] == prior.max()


@pytest.mark.parametrize(
    ("texts", "are_known"),
    [
        (["a", "b"] * 10 + ["c"], True),
        (["a"] * 10 + ["b", "c"], False),
        ([f"{number:0100}" for number in range(100)] * 2, False),
    ],
)
def test_transcripts_are_a_closed_set_only_where_they_repeat(speech, texts, are_known):
    task = speech["transcribe"]
    dataset = labelled_with(task, texts)
    dataset.labeled.rows[:] = 0
    assert labels_are_known(dataset) == are_known
    assert ("balance" in get_method("bl-just").space(dataset)) == are_known


def test_offsets_settle_among_many_uneven_classes(digits):
    """Scores that favour nothing, where one class of 1,000 should have three tenths."""
    labels = np.concatenate([np.arange(1000), np.zeros(430, int)]).repeat(20)
    dataset = dataclasses.replace(
        labelled_with(digits, labels), classes=tuple(map(str, range(1000)))
    )
    task = Task(dataset, CPU)
    pack = pack_of(job_of("bl-just", OWN | {"balance": 10, "unlabeled_batch": 2}), task)
    offsets, prior = pack.state["buffer/unsupervised.offsets"], []
    for keyed in pack.phase("test", 1, [600]):
        SelfLabels().batch(keyed, task)
        prior.append(offsets.softmax(1)[0, 0].item())
    assert 0.1 < min(prior[-100:]) <= max(prior[-100:]) < 0.3


@pytest.mark.parametrize("method", ["bl-just", "meta-semi"])
def test_a_forest_teaches_an_untrained_network_its_guesses(digits, method):
    pack = pack_of(job_of(method, {"forest_weight": 0.0}, {"forest_weight": 0.9}), digits)
    live = next(pack.phase("test", 1, [1, 1]))
    plain = digits.unlabeled(live)
    own = live.predict(plain)
    mixed = digits.with_forest(live, plain, own).exp()
    assert_close(mixed[0], own[0].softmax(-1), 1e-5)
    assert_close(mixed[1], 0.1 * own[1].softmax(-1) + 0.9 * plain.guesses, 1e-5)
    data = digits.dataset
    forest = ExtraTreesClassifier(max_features=0.4, random_state=0)
    forest.fit(data.inputs[data.labeled.rows], data.labeled.labels)
    assert plain.guesses.numpy() == pytest.approx(forest.predict_proba(plain.inputs), abs=0.04)
