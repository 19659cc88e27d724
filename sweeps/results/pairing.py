"""Compares two sweeps' exports on the held-out examples that they share."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sweeps.results.intervals import by_group, gap_interval
from sweeps.results.predictions import Predictions
from sweeps.results.summary import Change
from trainables.data.examples import pair_up
from trainables.data.raw_sources import content_keys
from trainables.scoring.metrics import Score, score_outputs
from trainables.scoring.transcripts import score_transcripts
from trainables.serving.card import probability_names

Places = tuple[NDArray[Any], NDArray[Any]]


def same_examples(keys: Places, labels: Places) -> Places:
    """Return the places of the examples that both sides have. Among equal inputs, equal labels go
    together. The rest may have had their labels corrected."""
    with_labels = [
        own.astype(np.uint64) + content_keys(str(label).encode() for label in names)
        for own, names in zip(keys, labels, strict=True)
    ]
    ones, others = pair_up(*with_labels)
    left, other_left = (
        np.delete(np.arange(len(k)), p) for k, p in zip(keys, (ones, others), strict=True)
    )
    more = pair_up(keys[0][left], keys[1][other_left])
    return np.concatenate([ones, left[more[0]]]), np.concatenate([others, other_left[more[1]]])


def change(
    ours: Predictions, theirs: Predictions, metric: str, by: str = "example"
) -> Change | None:
    """Score both against our labels, on the examples that are equal ``by`` a column, if any."""
    if bool(ours.about.classes) != bool(theirs.about.classes):
        return None
    places = same_examples((ours[by], theirs[by]), (ours["label"], theirs["label"]))
    if not len(places[0]):
        return None
    ours, theirs = ours.take(places[0]), theirs.take(places[1])
    groups = ours["group"] if "group" in ours.table.column_names else None
    own, other = (by_group(_score(each, ours, metric), groups) for each in (ours, theirs))
    low, high = gap_interval([own], [other])
    return Change(
        sweep=theirs.about.id,
        examples=len(ours),
        score=own.value,
        other_score=other.value,
        gain=other.value - own.value,
        interval=(low, high),
        outcome="better" if low > 0 else "worse" if high < 0 else "unclear",
    )


def _score(found: Predictions, truth: Predictions, metric: str) -> Score:
    own = found.about.classes
    if not own:
        return score_transcripts(found["prediction"], truth["label"], metric)
    names = [_as_now_called(name, found, truth) for name in own]
    classes = tuple(dict.fromkeys((*truth.about.classes, *names)))
    places, outputs = np.array([*map(classes.index, names)]), np.zeros((len(found), len(classes)))
    for place, column in zip(places, probability_names(own), strict=True):
        outputs[:, place] += found[column]
    positive = truth.about.positive if len(classes) == 2 else None
    return score_outputs(
        np.log(outputs.clip(np.finfo(np.float32).tiny)),
        places[found.codes("prediction", own)],
        truth.codes("label", classes),
        metric,
        None if positive is None else classes.index(positive),
    )


def _as_now_called(name: str, found: Predictions, truth: Predictions) -> str:
    """A class that was respelt, renamed or merged is the one that most of its examples now have."""
    if name in truth.about.classes:
        return name
    counts = Counter(truth["label"][found["label"] == name])
    return max(counts, key=counts.__getitem__, default=name)
