import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainables.data.settings import DataSettings
from trainables.data.splits import split_rows
from trainables.errors import InputError

class_sizes = st.lists(st.integers(10, 200), min_size=2, max_size=6)
seeds = st.integers(0, 1000)


def split(labels, groups=None, **settings):
    given = DataSettings(source="rows.csv", **settings)
    return split_rows(given, {"source": np.arange(len(labels))}, labels, groups)


def labels_of(sizes, unlabeled=0):
    return np.repeat([*range(len(sizes)), -1], [*sizes, unlabeled])


@given(class_sizes, st.integers(0, 30), seeds)
def test_splits_partition_the_rows_in_the_classes_proportions(sizes, unlabeled, seed):
    labels = labels_of(sizes, unlabeled)
    splits = split(labels, labeled=2 * len(sizes), seed=seed)
    assert sorted(np.concatenate(list(vars(splits).values()))) == list(range(len(labels)))
    assert set(labels[splits.labeled]) == set(range(len(sizes)))
    assert len(splits.labeled) == 2 * len(sizes)
    assert len(splits.test) == round(0.2 * sum(sizes))
    assert len(splits.validation) == min(len(splits.test), 4 * len(sizes))
    assert np.abs(np.bincount(labels[splits.test]) - 0.2 * np.array(sizes)).max() < 2


@given(class_sizes, seeds)
def test_the_test_rows_depend_on_the_seed_alone(sizes, seed):
    labels = labels_of([*sizes, 100])
    first = split(labels, seed=seed)
    assert np.array_equal(first.test, split(labels, seed=seed, labeled=20, validation=9).test)
    assert not np.array_equal(first.test, split(labels, seed=seed + 1).test)


@given(st.integers(3, 40), seeds)
def test_a_group_stays_within_one_split(count, seed):
    rng = np.random.default_rng(seed)
    labels, groups = labels_of([150, 150], 60), rng.integers(count, size=360)
    splits = split(labels, groups, seed=seed)
    training, validation, test = (
        set(groups[r]) for r in (splits.training, splits.validation, splits.test)
    )
    assert training and validation and test
    assert len(training | validation | test) == len(training) + len(validation) + len(test)


def test_a_class_of_three_reaches_every_split():
    labels = labels_of([500, 3])
    splits = split(labels, labeled=10)
    assert all(1 in labels[rows] for rows in (splits.labeled, splits.validation, splits.test))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"labeled": 1}, r"data.labeled: should be from 2 \(one a class\) to 78"),
        ({"labeled": 99}, "data.labeled: .* found 99"),
        ({"test": 100}, "data.test: asks for 100 rows"),
        ({"validation": 0.001}, "data.validation: asks for 0 rows"),
    ],
)
def test_impossible_sizes_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        split(labels_of([50, 50]), **settings)
