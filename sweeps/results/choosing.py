"""Chooses a sweep's export by predictions of held-out labels, and only then scores it on test."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from statistics import fmean

import numpy as np

from sweeps.results.intervals import gap_interval, mean_interval
from sweeps.results.outcome import BLEND, LABELS_ONLY_BLEND, Outcome
from sweeps.results.scored import Array, Contender, Scored, Scorer, is_scorable
from sweeps.results.summary import Comparison, Gain, ScoredOn
from trainables.data.dataset import Dataset, Split
from trainables.scoring.metrics import (
    OF_CLASSES,
    Score,
    score_probabilities,
)

_USELESS = 0.95
"""A model is no use if its score is at least this fraction of a constant answer's."""


def choose(
    contenders: Sequence[Contender], dataset: Dataset, metric: str
) -> tuple[Outcome, Scored]:
    """Return the outcome, and the export's answers. The sweep's own method comes first."""
    contenders, held, test = _on_the_same_rows(contenders, dataset, metric)
    score = Scorer(dataset, held, test, metric)
    scored = {each.name: score([each]) for each in contenders}

    def strongest(rivals: Sequence[Contender], blend_name: str) -> str:
        """Blend those that share an encoder, unless a pass is slow or one is clearly better."""
        single = min((c.name for c in rivals), key=lambda name: scored[name].result.validation)
        if not dataset.has_rows or rivals[0].held_out[0].outputs is None:
            return single
        encoders = dict.fromkeys(each.encoder for each in rivals)
        blends = (score([c for c in rivals if c.encoder == encoder]) for encoder in encoders)
        blend = min(blends, key=lambda each: each.result.validation)
        if len(blend.members) == 1:
            return blend.members[0].name
        if gap_interval(scored[single].held_out, blend.held_out)[0] > 0:
            return single
        scored[blend_name] = blend
        return blend_name

    own, *others = (each.name for each in contenders)
    best, gain = strongest(contenders, BLEND), None
    scored_on: ScoredOn = "test"
    if not len(test):
        scored_on = "out-of-fold" if all(c.is_out_of_fold for c in contenders) else "validation"
    users = [each.name for each in contenders if each.uses_unlabeled]
    if users and any(c.seeds and not c.uses_unlabeled for c in contenders):
        ours, rival = min(users, key=lambda name: scored[name].result.validation), best
        if scored[best].uses_unlabeled:
            labels_only = [each for each in contenders if not each.uses_unlabeled]
            ours, rival = best, strongest(labels_only, LABELS_ONLY_BLEND)
        ends = [fmean(run.value for run in scored[name].compared) for name in (ours, rival)]
        comparison = _compare(scored[ours], scored[rival], scored_on).model_dump()
        gain = Gain(contender=ours, rival=rival, score=ends[0], rival_score=ends[1], **comparison)
    outcome = Outcome(
        results={name: each.result for name, each in scored.items()},
        best=best,
        scored_on=scored_on,
        scored_rows=len(test) or len(held),
        comparisons={name: _compare(scored[own], scored[name], scored_on) for name in others},
        gain=gain,
        learned=_has_learned(scored[best]),
        commonest_class=_as_good_a_constant(scored[best], dataset) if metric == "error" else None,
    )
    return outcome, scored[best]


def compare(
    ours: Sequence[Score], theirs: Sequence[Score], seeds: int, failed_seeds: int = 0
) -> Comparison:
    """Compare scores. One run, or only the runs that didn't fail, can't show a difference."""
    low, high = gap_interval(ours, theirs)
    gain = fmean(run.value for run in theirs) - fmean(run.value for run in ours)
    doubts = {"interval": low <= 0 <= high, "failed seeds": failed_seeds, "one seed": seeds < 2}
    doubt = next((name for name, holds in doubts.items() if holds), None)
    outcome = "unclear" if doubt else "better" if low > 0 else "worse"
    return Comparison(gain=gain, interval=(low, high), seeds=seeds, outcome=outcome, doubt=doubt)


def _compare(ours: Scored, theirs: Scored, scored_on: ScoredOn) -> Comparison:
    members = [*ours.members, *theirs.members]
    seeds = min((member.seeds for member in members if member.seeds), default=1)
    found = compare(ours.compared, theirs.compared, seeds, sum(m.failed_seeds for m in members))
    if scored_on == "validation":
        return found.model_copy(update={"outcome": "unclear", "doubt": "no test"})
    return found


def _on_the_same_rows(
    contenders: Sequence[Contender], dataset: Dataset, metric: str
) -> tuple[list[Contender], Split, Split]:
    """Keep the held-out rows that all have predicted, and put every split in the order of rows."""
    contenders = [c for c in contenders if np.isin(c.rows, contenders[0].rows).any()]
    rows = reduce(np.intersect1d, (each.rows for each in contenders), np.sort(contenders[0].rows))
    test_rows = np.sort(dataset.test.rows)
    known = dataset.labeled if dataset.refit else dataset.validation
    if metric in OF_CLASSES and contenders[0].is_out_of_fold:
        rows = np.intersect1d(rows, known.rows[is_scorable(known.labels)])

    def places(wanted: Array, given: Array) -> Array:
        order = np.argsort(given)
        return order[np.searchsorted(given[order], wanted)]

    aligned = [
        replace(
            each,
            held_out=[score[places(rows, each.rows)] for score in each.held_out],
            test=[score[places(test_rows, each.test_rows)] for score in each.test],
        )
        for each in contenders
    ]
    return aligned, known[places(rows, known.rows)], dataset.test[np.argsort(dataset.test.rows)]


def _has_learned(scored: Scored) -> bool:
    """Return whether classes are ranked better than by chance, or transcripts beat silence."""
    if not scored.answers:
        return scored.compared[0].value < _USELESS
    # Both splits together miss less than either, and neither has chosen for this score.
    outputs = np.concatenate([answers[0] for answers, _ in scored.answers])
    labels = np.concatenate([split.labels for _, split in scored.answers])
    return mean_interval([score_probabilities(outputs, labels, "auc", by_size=True)])[1] < 0.5


def _as_good_a_constant(scored: Scored, dataset: Dataset) -> str | None:
    if not scored.answers:
        return None
    commonest = np.bincount(dataset.labeled.labels).argmax()
    wrong = sum((predicted != split.labels).sum() for (_, predicted), split in scored.answers)
    constant = sum((split.labels != commonest).sum() for _, split in scored.answers)
    return dataset.classes[commonest] if wrong >= _USELESS * constant else None
