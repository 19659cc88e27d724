"""Estimates a word bigram model that spells its words out, so that it can write unseen ones too.

The model predicts one character at a time. Its context backs off through three levels, with
Witten-Bell interpolation: the previous word and the current word so far (the bigram), the current
word so far (the lexicon), and the last few characters (the spelling). A context is written as the
text that it stands for, such as " the quic", " quic" and "uic".
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import cache

END = "\n"
"""This follows a sentence's last word, as a space follows each of the others."""
START = "  "
MAX_BIGRAMS, MAX_OTHER_WORDS = 30_000, 30_000
"""At these limits the decoder takes about ten seconds and a gigabyte to build."""
_ANY_WORD = "\t"
_SPELLING = 3
"""The spelling model looks back this many characters."""

type Bigrams = Mapping[str, int]
"""This counts texts such as "the quick ". A sentence's first word has nothing before its space."""


def count_bigrams(sentences: Iterable[str]) -> Counter[str]:
    """Count the commonest bigrams. The commonest words of the rest are kept for the lexicon."""
    counts, others = Counter[str](), Counter[str]()
    for words in map(str.split, sentences):
        ends = " " * (len(words) - 1) + END
        counts.update(map("{} {}{}".format, ["", *words], words, ends))
    ranked = counts.most_common()
    for bigram, count in ranked[MAX_BIGRAMS:]:
        others[_ANY_WORD + bigram[bigram.index(" ") :]] += count
    return Counter(dict(ranked[:MAX_BIGRAMS] + others.most_common(MAX_OTHER_WORDS)))


def shorter(context: str) -> str:
    """Return the context that ``context`` backs off to."""
    if context.count(" ") > 1:
        return context[context.rindex(" ") :]
    return context[1:][-_SPELLING:]


class LanguageModel:
    def __init__(self, bigrams: Bigrams) -> None:
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)
        """This counts the characters that have followed each context."""
        words, totals = Counter[str](), Counter[str]()
        for bigram, count in sorted(bigrams.items()):  # Their order must not break the ties.
            space = bigram.index(" ")
            words[bigram[space:]] += count
            totals[bigram[space:-1]] += count
            if not bigram.startswith(_ANY_WORD):
                self._count(f" {bigram}", space + 2, count)
        for word, count in words.items():
            self._count(word, 1, count)
            for place, character in enumerate(word[1:], 1):
                context = word[:place]
                while context:  # A word counts once here, because unseen words are like rare ones.
                    context = shorter(context)
                    self.counts[context][character] += 1
        # Words seen once show how often unseen ones will come (Good, 1953). Digits have none.
        self._openness = (sum(count == 1 for count in totals.values()) + 1e-4) / len(totals)
        self.unseen, self.probability = cache(self._unseen), cache(self._probability)

    def after(self, context: str, character: str) -> str:
        """Return the longest known context once ``character`` is written."""
        if character == " ":
            context = context[context.rindex(" ") :] if " " in context else ""
        context += character
        while context not in self.counts:
            context = shorter(context)
        return context

    def _count(self, text: str, first: int, count: int) -> None:
        for place in range(first, len(text)):
            self.counts[text[:place]][text[place]] += count

    def _unseen(self, context: str) -> float:
        """Return the probability that is left for the shorter context."""
        counts = self.counts[context]
        kinds = len(counts) * (self._openness if context.count(" ") == 1 else 1)
        return kinds / (counts.total() + kinds)

    def _probability(self, context: str, character: str) -> float:
        own = self.counts[context][character] / self.counts[context].total()
        if not context:
            return own
        return own + self.unseen(context) * (self.probability(shorter(context), character) - own)
