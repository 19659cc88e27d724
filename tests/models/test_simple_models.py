"""A simple model's arrays predict what scikit-learn's own model does."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.ensemble import ExtraTreesClassifier, GradientBoostingClassifier
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import euclidean_distances

from trainables.data.dataset import Split
from trainables.simple import SIMPLE_MODELS, Boosting, Forest, Kernel, Linear
from trainables.simple.fitting import fit
from trainables.simple.tuning import outputs_on, tune


def theirs(settings, known, labels, new):
    if isinstance(settings, Kernel):
        gamma = 1 / euclidean_distances(known, squared=True).mean()
        targets = np.eye(labels.max() + 1)[labels]
        model = KernelRidge(0.1, kernel="rbf", gamma=gamma).fit(known, targets - targets.mean(0))
        return softmax(5 * (model.predict(new) + targets.mean(0)), 1)
    if isinstance(settings, Forest):
        model = ExtraTreesClassifier(max_features=0.4, random_state=0).fit(known, labels)
        return (model.predict_proba(new) + 0.04 / model.n_classes_) / 1.04
    shape = {"max_depth": 4, "min_samples_leaf": 3, "subsample": 0.7, "max_features": 0.4}
    model = GradientBoostingClassifier(n_estimators=20, learning_rate=0.08, random_state=0, **shape)
    if isinstance(settings, Linear):
        model = LogisticRegression(max_iter=200)
    return model.fit(known, labels).predict_proba(new)


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("settings", [Linear(), Kernel(), Forest(), Boosting(rounds=20)], ids=repr)
def test_the_arrays_give_scikit_learns_probabilities(digits, settings, classes):
    data = replace(digits.dataset, classes=digits.dataset.classes[:classes])
    split = Split(data.test.rows, data.test.labels % classes)
    found = np.exp(outputs_on(fit(settings, data, split), data, data.unlabeled))
    expected = theirs(settings, data.inputs[split.rows], split.labels, data.inputs[data.unlabeled])
    assert found == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("present", [[3], [3, 7]])
@pytest.mark.parametrize("name", SIMPLE_MODELS)
def test_a_class_that_a_fold_lacks_is_never_predicted(digits, name, present):
    data = digits.dataset
    split = data.labeled[np.isin(data.labeled.labels, present)]
    outputs = outputs_on(fit(SIMPLE_MODELS[name](), data, split), data, data.test.rows)
    assert np.isfinite(outputs).all()
    assert set(outputs.argmax(1)) == set(present)


def test_out_of_fold_predictions_have_not_seen_their_labels(digits):
    labels = np.random.default_rng(0).integers(10, size=150)
    data = replace(digits.dataset, labeled=Split(np.arange(150), labels), refit=True)
    tuned = tune("forest", data, 3)
    assert (outputs_on(tuned.arrays, data, np.arange(150)).argmax(1) == labels).all()
    assert (tuned.held_out.argmax(1) == labels).mean() < 0.2
