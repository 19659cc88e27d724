"""Metrics agree with scikit-learn's, and their per-example parts give the right spread."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax
from sklearn import metrics

from sweeps.results.intervals import mean_interval
from trainables.scoring.metrics import calibration_error, score_outputs, usual_metrics


def predictions(seed, classes, size=200):
    rng = np.random.default_rng(seed)
    labels = np.concatenate([np.arange(classes), rng.geometric(0.6, size) % classes])
    logits = 1.5 * np.eye(classes)[labels] + rng.normal(size=(len(labels), classes))
    return log_softmax(logits, 1), labels


@given(st.integers(0, 1000), st.integers(2, 6))
def test_each_metric_is_scikit_learns(seed, classes):
    outputs, labels = predictions(seed, classes)
    predicted, is_binary, probabilities = outputs.argmax(1), classes == 2, np.exp(outputs)
    found = usual_metrics(outputs, predicted, labels, 0 if is_binary else None)
    average = {"pos_label": 0} if is_binary else {"average": "macro"}
    ranked = probabilities[:, 1] if is_binary else probabilities
    del found["calibration_error"]
    assert found == pytest.approx(
        {
            "error": 1 - metrics.accuracy_score(labels, predicted),
            "balanced_error": 1 - metrics.balanced_accuracy_score(labels, predicted),
            "f1": metrics.f1_score(labels, predicted, **average),
            "auc": metrics.roc_auc_score(labels, ranked, multi_class="ovr"),
            "log_loss": metrics.log_loss(labels, probabilities),
        }
    )


def test_tied_scores_count_as_half_in_auc():
    outputs, labels = np.log([[0.5, 0.5]] * 3 + [[0.1, 0.9]]), np.array([0, 0, 1, 1])
    assert score_outputs(outputs, labels, labels, "auc", 1).value == pytest.approx(0.25)


def test_calibration_error_by_hand():
    outputs = np.log([[0.95, 0.05]] * 4 + [[0.35, 0.65]] * 4)
    labels = np.array([0, 0, 0, 1, 1, 1, 1, 1])
    assert calibration_error(outputs, labels) == pytest.approx((0.2 + 0.35) / 2)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("metric", ["f1", "auc", "log_loss"])
def test_an_interval_is_as_wide_as_the_score_varies_between_samples(metric, classes):
    def score(seed):
        outputs, labels = predictions(seed, classes, 1000)
        return score_outputs(
            outputs, outputs.argmax(1), labels, metric, 0 if classes == 2 else None
        )

    spread = np.std([score(seed).value for seed in range(200)])
    assert np.ptp(mean_interval([score(0)])) == pytest.approx(3.92 * spread, rel=0.25)
