"""Calibrates a contender, or blends several, and scores the result on each split."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sweeps.results.intervals import by_group, mean_interval
from sweeps.results.outcome import Result
from sweeps.results.summary import Sample
from trainables.data.dataset import Dataset, Split
from trainables.data.labels import FEW_LABELS
from trainables.scoring.blend import Blend
from trainables.scoring.calibration import fit_blend
from trainables.scoring.metrics import (
    OF_CLASSES,
    Score,
    positive_class,
    score_outputs,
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
class Scored:
    members: Sequence[Contender]
    result: Result
    held_out: Sequence[Score]
    test: Sequence[Score]
    answers: Sequence[tuple[Answers, Split]]
    """These are the first seed's, on the held-out rows and then on any test rows."""
    transcripts: Sequence[tuple[Array, Split]]
    """These take the place of ``answers`` for speech."""

    @property
    def compared(self) -> Sequence[Score]:
        return self.test or self.held_out

    @property
    def uses_unlabeled(self) -> bool:
        return any(member.uses_unlabeled for member in self.members)


def is_scorable(labels: Array) -> Array:
    """Mask out the strays: classes of one or two labels, which the fold that holds them out can't
    learn. In a mean over classes, their sure failure would drown all else."""
    counts = np.bincount(labels)
    is_common = counts >= FEW_LABELS
    return is_common[labels] if is_common.sum() >= 2 else np.ones(len(labels), bool)


class Scorer:
    def __init__(self, dataset: Dataset, held: Split, test: Split, metric: str) -> None:
        self._dataset, self._held, self._test, self._metric = dataset, held, test, metric
        self._positive = positive_class(dataset)

    def __call__(self, members: Sequence[Contender]) -> Scored:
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
    ) -> Scored:
        firsts = zip((*held_out[:1], *test[:1]), (self._held, self._test), strict=False)
        transcripts = [
            (s.outputs, split)
            for s, split in firsts
            if self._dataset.transcribe and s.outputs is not None
        ]
        held_out = [by_group(score, self._held.groups) for score in held_out]
        test = [by_group(score, self._test.groups) for score in test]
        outputs = _by_seed(members, lambda member: member.held_out)[0]
        metrics, samples = {self._metric: (test or held_out)[0].value}, []
        for texts, split in transcripts[-1:]:
            metrics, samples = (
                transcript_metrics(texts, split.labels),
                _samples(texts, split.labels),
            )
        for last, split in answers[-1:]:
            metrics = usual_metrics(*last, split.labels, self._positive)
            if not test and members[0].is_out_of_fold:
                kept = is_scorable(split.labels)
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
        return Scored(members, result, held_out, test, answers, transcripts)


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
