"""Classes are read as they were typed, and what could mean two things is refused."""

import csv

import numpy as np
import pytest

from trainables.errors import InputError


@pytest.fixture
def load(tmp_path, load_data):
    def load(labels, times=10, **settings):
        rng = np.random.default_rng(0)
        with (tmp_path / "rows.csv").open("w", newline="") as file:
            rows = [[rng.normal(), label] for label in list(labels) * times]
            csv.writer(file).writerows([["x", "label"], *rows])
        return load_data(tmp_path / "rows.csv", **settings)

    return load


@pytest.mark.parametrize(
    "labels",
    [
        ["5", "500", "5,000"],
        ["250", "1,000", "10,000"],
        ["5", "5.000", "50"],
        ["1.0", "1.1", "1.10"],
        ["7", "007"],
        ["-1", "1"],
        ["tench, a fish", "robin, a bird", "wren, a bird"],
    ],
)
def test_classes_keep_their_spelling(load, labels):
    assert load(labels).reading.classes == dict.fromkeys(labels, 10)


def test_spellings_of_one_whole_number_are_one_class(load):
    data = load(["1", "1.0", f"{1:.18e}", "2.0", "nan"])
    assert (data.reading.classes, len(data.unlabeled)) == ({"1": 30, "2": 10}, 10)


@pytest.mark.parametrize("marker", ["N/A", "-", "?", "null", "nan", "no_label", "Unknown", "NA"])
def test_a_marker_is_refused_until_it_is_settled_either_way(load, marker):
    labels = ["yes", "no", marker]
    with pytest.raises(InputError, match=r"row 4: the target .* Set data\.no_label"):
        load(labels)
    assert load(labels, no_label=[]).reading.classes == dict.fromkeys(labels, 10)
    data = load(labels, no_label=[marker])
    assert (data.classes, data.reading.no_label) == (("no", "yes"), [marker])
    assert repr(marker) in load([*labels, "x"], no_label=["x"]).warnings[0]


def test_minus_one_is_found_however_it_is_written(load):
    labels = [f"{value:.18e}" for value in (0, 1, -1)]
    with pytest.raises(InputError, match=r"row 4: the target '-1' .* data\.no_label"):
        load(labels)
    assert load(labels, no_label=[-1]).classes == ("0", "1")


def test_true_beside_1_is_refused_until_it_is_settled(load):
    with pytest.raises(InputError, match=r"'True' differs from '1'.* data\.label_case"):
        load(["1", "0", "True", "False"])
    assert load(["1", "0", "True", "False"], label_case="merge").reading.classes == {
        "0": 20,
        "1": 20,
    }


@pytest.mark.parametrize(
    ("labels", "times", "message"),
    [
        (np.arange(100) * 1.37, 1, "continuous quantity.* can't do regression"),
        (np.arange(100) * 1000, 1, "continuous quantity"),
        (np.arange(30) / 7, 5, "continuous quantity"),
        ([f"a remark, number {i}" for i in range(100)], 1, r"Is data\.target the right column"),
        (["a", "b", "a|b"], 10, r"row 4: .* list of tags.* multi-label"),
        (["['x', 'y']", "['y']", "['x']"], 10, "list of tags"),
    ],
)
def test_what_is_no_classification_is_named(load, labels, times, message):
    with pytest.raises(InputError, match=message):
        load(labels, times)
    if times > 1:
        assert len(load(labels, times, task="classify").classes) == len(labels)
