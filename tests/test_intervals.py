import numpy as np
import pytest
from scipy.stats import beta

from sweeps.intervals import TestScore
from trainables.jobs import Score


@pytest.mark.parametrize(("wrong", "size"), [(0, 40), (7, 100), (180, 359)])
def test_an_error_rates_interval_is_jeffreys(wrong, size):
    interval = TestScore(np.arange(size) < wrong, np.ones(size)).interval()
    assert interval == pytest.approx(
        beta(wrong + 0.5, size - wrong + 0.5).interval(0.95), abs=0.005
    )


def test_mistakes_that_cluster_in_groups_widen_it():
    score, groups = Score(np.arange(400) < 80, np.ones(400), 0), np.arange(400) // 20
    by_example, by_group = (np.ptp(TestScore.of(score, g).interval()) for g in (None, groups))
    assert by_group > 3 * by_example
