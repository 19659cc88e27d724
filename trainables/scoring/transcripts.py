"""Counts the word and character errors of transcripts."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein

from trainables.scoring.metrics import Array, Score

_KINDS = {"replace": "substitutions", "delete": "deletions", "insert": "insertions"}


def score_transcripts(hypotheses: Array, references: Array, metric: str) -> Score:
    pairs = list(_tokens(hypotheses, references, metric))
    distances = [Levenshtein.distance(*pair) for pair in pairs]
    sizes = [len(reference) for reference, _ in pairs]
    return Score(np.array(distances, float), np.array(sizes, float), hypotheses)


def transcript_metrics(hypotheses: Array, references: Array) -> dict[str, float]:
    """Return WER, CER, and the three kinds of word error, which sum to the WER."""
    rates = {m: score_transcripts(hypotheses, references, m).value for m in ("wer", "cer")}
    pairs = list(_tokens(hypotheses, references, "wer"))
    edits = Counter(edit.tag for pair in pairs for edit in Levenshtein.editops(*pair))
    words = sum(len(reference) for reference, _ in pairs)
    return rates | {name: edits[tag] / words for tag, name in _KINDS.items()}


def _tokens(
    hypotheses: Array, references: Array, metric: str
) -> Iterable[tuple[Sequence[str], Sequence[str]]]:
    for reference, hypothesis in zip(references, hypotheses, strict=True):
        yield (
            (reference.split(), hypothesis.split()) if metric == "wer" else (reference, hypothesis)
        )
