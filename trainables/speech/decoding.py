"""Searches a CTC model's outputs for the likeliest words, with Kaldi's beam decoder."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import kaldi_decoder
import kaldifst
import numpy as np
from numpy.typing import NDArray

from trainables.speech.language_model import END, START, Bigrams, LanguageModel, shorter

_WEIGHT, _BONUS = 0.7, 1.1
"""The language model's log-probabilities are scaled by the first. Each character written earns
the second, or the search would drop words to save their cost."""
_SEARCH = {"beam": 10, "max_active": 200}
_BLANK, _LOWEST = 1, -1e4
"""A graph's label 0 means no input, so its labels are the model's outputs plus 1."""


class BeamDecoder:
    def __init__(self, characters: Sequence[str], bigrams: Bigrams) -> None:
        self._characters = dict(enumerate(characters, _BLANK + 1))
        graph = kaldifst.compile("\n".join(self._lines(LanguageModel(bigrams))))
        self._graph = kaldifst.StdConstFst(graph)

    def __call__(self, scores: NDArray[Any]) -> str:
        """Decode one clip's log-probabilities ``[T, characters + 1]``, the blank's first."""
        scores = np.fmax(scores, _LOWEST, dtype=np.float32)  # Kaldi aborts on a diverged NaN.
        search = kaldi_decoder.FasterDecoder(
            self._graph, kaldi_decoder.FasterDecoderOptions(**_SEARCH)
        )
        search.decode(kaldi_decoder.DecodableCtc(scores))
        labels = kaldifst.get_linear_symbol_sequence(search.get_best_path()[1])[2]
        return " ".join("".join(self._characters[label] for label in labels).split())

    def _lines(self, model: LanguageModel) -> Iterator[str]:
        """Yield the graph in OpenFst's text format. Each context has two states: the even one
        follows a blank, and the odd one its last character, which only a blank lets it double."""
        labels = {character: label for label, character in self._characters.items()}
        states = {context: 2 * n for n, context in enumerate(dict.fromkeys([START, *model.counts]))}
        for context, even in states.items():
            last, odd = labels.get(context[-1:]), even + 1
            for state in (even, odd) if last else (even,):
                yield f"{state} {even} {_BLANK} 0"
                yield f"{state} {_cost(model.probability(context, END))}"
            if context:
                lower, cost = states[shorter(context)], _cost(model.unseen(context))
                yield f"{even} {lower} 0 0 {cost}"
            if last:
                yield f"{odd} {odd} {last} 0"
                # The empty context forgets the last character, so doubling it must earn nothing.
                lower, cost = (lower + 1, cost) if context[1:] else (lower, cost + _BONUS)
                yield f"{odd} {lower} 0 0 {cost}"
            for character in model.counts[context]:
                if label := labels.get(character):
                    arrival = states[model.after(context, character)] + 1
                    arc = f"{label} {label} {_cost(model.probability(context, character)) - _BONUS}"
                    yield f"{even} {arrival} {arc}"
                    if last not in (None, label):
                        yield f"{odd} {arrival} {arc}"


def _cost(probability: float) -> float:
    return -_WEIGHT * math.log(probability)
