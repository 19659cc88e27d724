"""Simple models compete with a sweep's networks, on the same rows and without unlabelled ones.

scikit-learn fits them. They are kept as plain arrays, so that an export needs no pickle.
"""

from trainables.settings import Positive, PositiveCount, Settings


class Linear(Settings):
    """This is logistic regression."""

    c: Positive = 1.0


class Kernel(Settings):
    """This is kernel ridge regression. The Gaussian's ``gamma`` is per mean squared distance."""

    gamma: Positive = 1.0
    alpha: Positive = 0.1


class Forest(Settings):
    """These are extremely randomised trees. ``features`` is the fraction tried at each split."""

    trees: PositiveCount = 100
    features: Positive = 0.4


class Boosting(Settings):
    """This is gradient boosting."""

    rounds: PositiveCount = 120
    rate: Positive = 0.08
    depth: PositiveCount = 4
    features: Positive = 0.4


SIMPLE_MODELS: dict[str, type[Settings]] = {
    "linear": Linear,
    "kernel": Kernel,
    "forest": Forest,
    "boosting": Boosting,
}
MOST_BOOSTED_CLASSES = 12
"""Boosting grows a tree for each class in each round, so with more it is slow, and seldom best."""
