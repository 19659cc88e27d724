"""Chooses the unlabelled examples that are most worth labelling.

It follows Zhdanov's diverse mini-batch active learning (arXiv 1901.05954): the least certain
examples are clustered, with their uncertainties as weights, and each cluster gives its
most central member.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainables.data.leaks import row_hashes

CANDIDATES = 10
"""So many times the number wanted are clustered."""


def uncertainties(probabilities: NDArray[Any]) -> NDArray[Any]:
    """Return 1 minus the margin between each example's two likeliest classes."""
    second, first = np.partition(probabilities, -2)[:, -2:].T
    return 1 - (first - second)


def worth_labeling(features: NDArray[Any], uncertainty: NDArray[Any], count: int) -> NDArray[Any]:
    """Return the places of up to ``count`` examples, the least certain first. No two are equal."""
    from sklearn.cluster import KMeans

    order = np.argsort(-uncertainty, kind="stable")
    firsts = np.unique(row_hashes(np.ascontiguousarray(features[order])), return_index=True)[1]
    places = order[np.sort(firsts)][: CANDIDATES * count]
    if len(places) <= count:
        return places
    points = features[places]
    clusters = KMeans(count, n_init=1, max_iter=20, random_state=0)
    labels = clusters.fit_predict(points, sample_weight=uncertainty[places] + 1e-6)
    by_distance = np.argsort(
        np.square(points - clusters.cluster_centers_[labels]).sum(1), kind="stable"
    )
    is_central = np.zeros(len(places), bool)
    is_central[by_distance[np.unique(labels[by_distance], return_index=True)[1]]] = True
    # A cluster may end empty, and the least certain of the rest then make up the number.
    return places[np.sort(np.argsort(~is_central, kind="stable")[:count])]
