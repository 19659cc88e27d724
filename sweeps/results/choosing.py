"""Chooses a sweep's export by predictions of held-out labels, and only then scores it on test."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sweeps.results.intervals import by_group, gap_interval, mean_interval
from sweeps.results.outcome import BLEND, LABELS_ONLY_BLEND, Outcome, Result
from sweeps.results.summary import Comparison, Gain, Sample, ScoredOn
from trainables.data.dataset import Dataset, Split
from trainables.data.labels import FEW_LABELS
from trainables.scoring.blend import Blend
from trainables.scoring.calibration import fit_blend
from trainables.scoring.metrics import (
    OF_CLASSES,
    Score,
    positive_class,
    score_outputs,
    score_probabilities,
    usual_metrics,
)
from trainables.scoring.transcripts import score_transcripts, transcript_metrics

Array = NDArray[Any]
Answers = tuple[Array, Array]
"""These are log-probabilities, and the classes predicted."""
_PRIORS = {"features": (30.0, 16.0)}
_USUAL_PRIOR = 3.0, 4.0
"""Before any label is seen, a semi-supervised member weighs as much as the first number of others,
as firmly as the second says. On features it seldom loses, and few labels would only dilute it."""
_PARTS, _SAMPLES = 5, 12
_USELESS = 0.95
"""A model is no use if its score is at least this fraction of a constant answer's."""


@dataclass(frozen=True)
class Contender:
    """A contender has a score for each seed, on rows that it didn't learn from."""

    name: str
    encoder: str | None
    rows: Array
    held_out: Sequence[Score]
    test_rows: Array
    test: Sequence[Score]
    is_out_of_fold: bool
    uses_unlabeled: bool = False
    seeds: int | None = None
    """This is None for a simple model, which has no luck of training to speak of."""
    failed_seeds: int = 0


@dataclass(frozen=True)
class _Scored:
    members: Sequence[Contender]
    result: Result
    held_out: Sequence[Score]
    test: Sequence[Score]
    answers: Sequence[tuple[Answers, Split]]

    @property
    def compared(self) -> Sequence[Score]:
        return self.test or self.held_out

    @property
    def uses_unlabeled(self) -> bool:
        return any(member.uses_unlabeled for member in self.members)


def choose(contenders: Sequence[Contender], dataset: Dataset, metric: str) -> Outcome:
    """Return the outcome. The sweep's own method is the first contender."""
    contenders, held, test = _on_the_same_rows(contenders, dataset, metric)
    score = _Scorer(dataset, held, test, metric)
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
    return Outcome(
        results={name: each.result for name, each in scored.items()},
        best=best,
        scored_on=scored_on,
        scored_rows=len(test) or len(held),
        comparisons={name: _compare(scored[own], scored[name], scored_on) for name in others},
        gain=gain,
        learned=_has_learned(scored[best]),
        commonest_class=_as_good_a_constant(scored[best], dataset) if metric == "error" else None,
    )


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


def _compare(ours: _Scored, theirs: _Scored, scored_on: ScoredOn) -> Comparison:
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
        rows = np.intersect1d(rows, known.rows[_is_scorable(known.labels)])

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


def _is_scorable(labels: Array) -> Array:
    """Mask out the strays: classes of one or two labels, which the fold that holds them out can't
    learn. In a mean over classes, their sure failure would drown all else."""
    counts = np.bincount(labels)
    is_common = counts >= FEW_LABELS
    return is_common[labels] if is_common.sum() >= 2 else np.ones(len(labels), bool)


class _Scorer:
    def __init__(self, dataset: Dataset, held: Split, test: Split, metric: str) -> None:
        self._dataset, self._held, self._test, self._metric = dataset, held, test, metric
        self._positive = positive_class(dataset)

    def __call__(self, members: Sequence[Contender]) -> _Scored:
        """Calibrate one contender or blend several, and score that."""
        held_out, test = members[0].held_out, members[0].test
        if self._dataset.transcribe or held_out[0].outputs is None:
            return self._scored(members, None, held_out, test, [])
        held, classes = _by_seed(members, lambda member: member.held_out), self._dataset.classes
        blend = self._fit(members, held[0], np.arange(len(self._held)))
        crossed = self._cross_fitted(members, held)
        tested = [blend.answers(each, classes) for each in _by_seed(members, lambda m: m.test)]
        answers = [(crossed[0], self._held), *((each, self._test) for each in tested[:1])]
        return self._scored(
            [member for member in members if member.name in blend.members],
            blend,
            [self._score(each, self._held) for each in crossed],
            [self._score(each, self._test) for each in tested],
            answers,
        )

    def _fit(
        self, members: Sequence[Contender], outputs: Mapping[str, Array], rows: Array
    ) -> Blend:
        share, firmness = _PRIORS.get(self._dataset.profile, _USUAL_PRIOR)
        return fit_blend(
            {name: own[rows] for name, own in outputs.items()},
            self._held.labels[rows],
            {member.name: share if member.uses_unlabeled else 1.0 for member in members},
            self._dataset.classes,
            self._metric,
            self._positive,
            firmness,
        )

    def _cross_fitted(
        self, members: Sequence[Contender], held: Sequence[Mapping[str, Array]]
    ) -> list[Answers]:
        """Answer each held-out row by a blend that was fitted without it, so none is flattered."""
        count, classes = len(self._held), self._dataset.classes
        answers = [(np.zeros((count, len(classes))), np.zeros(count, int)) for _ in held]
        for part in range(min(_PARTS, count)):
            is_own = np.arange(count) % _PARTS == part
            blend = self._fit(members, held[0], np.flatnonzero(~is_own | (count == 1)))
            for outputs, (blended, predicted) in zip(held, answers, strict=True):
                own = {name: each[is_own] for name, each in outputs.items()}
                blended[is_own], predicted[is_own] = blend.answers(own, classes)
        return answers

    def _score(self, answers: Answers, split: Split) -> Score:
        return score_outputs(*answers, split.labels, self._metric, self._positive)

    def _scored(
        self,
        members: Sequence[Contender],
        blend: Blend | None,
        held_out: Sequence[Score],
        test: Sequence[Score],
        answers: Sequence[tuple[Answers, Split]],
    ) -> _Scored:
        held_out = [by_group(score, self._held.groups) for score in held_out]
        test = [by_group(score, self._test.groups) for score in test]
        outputs = _by_seed(members, lambda member: member.held_out)[0]
        metrics, samples = {self._metric: (test or held_out)[0].value}, []
        if self._dataset.transcribe:
            texts = (members[0].test or members[0].held_out)[0].outputs
            assert texts is not None
            references = (self._test if test else self._held).labels
            metrics, samples = transcript_metrics(texts, references), _samples(texts, references)
        for last, split in answers[-1:]:
            metrics = usual_metrics(*last, split.labels, self._positive)
            if not test and members[0].is_out_of_fold:
                kept = _is_scorable(split.labels)
                fair = usual_metrics(
                    last[0][kept], last[1][kept], split.labels[kept], self._positive
                )
                metrics |= {name: fair[name] for name in OF_CLASSES}
        result = Result(
            blend=blend,
            members=blend.shares(outputs) if blend else {members[0].name: 1.0},
            validation=fmean(score.value for score in held_out),
            validation_interval=mean_interval(held_out),
            tests=[score.value for score in test],
            test_interval=mean_interval(test) if test else None,
            exported_interval=mean_interval(test[:1]) if test else None,
            metrics=metrics,
            samples=samples,
        )
        return _Scored(members, result, held_out, test, answers)


def _samples(hypotheses: Array, references: Array) -> list[Sample]:
    """Return clips at even steps from the worst to the best, so that they flatter nothing."""
    score = score_transcripts(hypotheses, references, "wer")
    rates = score.mistakes / score.sizes
    order = np.argsort(-rates, kind="stable")
    chosen = order[np.linspace(0, len(order) - 1, min(_SAMPLES, len(order))).round().astype(int)]
    return [Sample(reference=references[i], hypothesis=hypotheses[i], wer=rates[i]) for i in chosen]


def _by_seed(
    members: Sequence[Contender], scores: Callable[[Contender], Sequence[Score]]
) -> list[dict[str, Any]]:
    """Return the members' log-probabilities for each seed. One with fewer seeds repeats them."""
    own = {member.name: scores(member) for member in members}
    seeds = range(max(map(len, own.values())))
    return [{name: runs[i % len(runs)].outputs for name, runs in own.items()} for i in seeds]


def _has_learned(scored: _Scored) -> bool:
    """Return whether classes are ranked better than by chance, or transcripts beat silence."""
    if not scored.answers:
        return scored.compared[0].value < _USELESS
    # Both splits together miss less than either, and neither has chosen for this score.
    outputs = np.concatenate([answers[0] for answers, _ in scored.answers])
    labels = np.concatenate([split.labels for _, split in scored.answers])
    return mean_interval([score_probabilities(outputs, labels, "auc", by_size=True)])[1] < 0.5


def _as_good_a_constant(scored: _Scored, dataset: Dataset) -> str | None:
    if not scored.answers:
        return None
    commonest = np.bincount(dataset.labeled.labels).argmax()
    wrong = sum((predicted != split.labels).sum() for (_, predicted), split in scored.answers)
    constant = sum((split.labels != commonest).sum() for _, split in scored.answers)
    return dataset.classes[commonest] if wrong >= _USELESS * constant else None
