"""A blend finds the weights, temperature and threshold that made its labels."""

import numpy as np
import pytest
from scipy.special import log_softmax

from trainables.scoring.calibration import fit_blend
from trainables.scoring.metrics import calibration_error, score_predictions


def drawn(logits, rng):
    return (logits + rng.gumbel(size=logits.shape)).argmax(1)


def test_a_timid_model_is_calibrated_and_predicts_the_same():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(5000, 3))
    labels, timid = drawn(logits, rng), {"a": log_softmax(logits / 3, 1)}
    blend = fit_blend(timid, labels, {"a": 1}, "xyz", "error", None)
    outputs, predicted = blend.answers(timid, "xyz")
    assert blend.members["a"].weight == pytest.approx(3, rel=0.1)
    assert calibration_error(outputs, labels) < 0.03 < 0.1 < calibration_error(timid["a"], labels)
    assert np.array_equal(predicted, logits.argmax(1))


def test_members_are_weighed_by_what_they_know_and_noise_is_dropped():
    rng = np.random.default_rng(0)
    outputs = {name: rng.normal(size=(4000, 4)) for name in ("much", "some", "noise")}
    labels = drawn(2 * outputs["much"] + outputs["some"], rng)
    blend = fit_blend(outputs, labels, {"much": 1, "some": 1, "noise": 3}, "abcd", "error", None)
    weights = {name: member.weight for name, member in blend.members.items()}
    assert weights == pytest.approx({"much": 2, "some": 1}, rel=0.12)


def test_a_few_labels_without_a_mistake_do_not_make_it_certain():
    labels = np.arange(20) % 2
    outputs = {"a": 2.0 * np.eye(2)[labels]}
    blended, _ = fit_blend(outputs, labels, {"a": 1}, "xy", "error", 1).answers(outputs, "xy")
    assert 0.95 < np.exp(blended).max() < 0.998


@pytest.mark.parametrize("classes", ["xy", "xyz"])
@pytest.mark.parametrize("metric", ["f1", "balanced_error"])
def test_the_threshold_improves_its_metric_on_new_rows(metric, classes):
    rng, positive = np.random.default_rng(0), 1 if len(classes) == 2 else None
    logits = 0.8 * rng.normal(size=(20_300, len(classes))) - 2.5 * (np.arange(len(classes)) > 0)
    labels = drawn(logits, rng)
    blend = fit_blend({"a": logits[:300]}, labels[:300], {"a": 1}, classes, metric, positive)
    outputs, predicted = blend.answers({"a": logits}, classes)
    tuned, plain = (
        score_predictions(each, labels, metric, positive).value
        for each in (predicted, outputs.argmax(1))
    )
    assert tuned < plain - 0.04
