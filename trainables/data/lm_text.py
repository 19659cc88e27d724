"""Reads ``data.lm_text``, a file of sentences from which the decoder learns more words."""

import io
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from itertools import chain

from trainables.data.settings import DataSettings
from trainables.data.sources import reading, require_file
from trainables.errors import InputError
from trainables.speech.language_model import Bigrams, count_bigrams

MAX_BYTES, _LONGEST_WORD, _RUN = 100_000_000, 200, 6
_MARK = r"[^\w\s]|_"


def read_lm_text(
    settings: DataSettings, characters: Collection[str], transcripts: Iterable[str]
) -> tuple[Bigrams, str]:
    """Return the file's bigrams, and a note on what was read.

    Any of the data's own ``transcripts`` is left out, wherever it stands in a line. A corpus's list
    of transcripts would otherwise tell the decoder the test split's answers.
    """
    assert settings.lm_text is not None
    file, alphabet = require_file(settings.lm_text), set(characters)
    if file.is_folder or file.info.size > MAX_BYTES:
        raise InputError(
            f"data.lm_text: {settings.lm_text} should be a text file of up to "
            f"{MAX_BYTES // 10**6} MB, with a sentence on each line."
        )
    own, counts = _Transcripts(transcripts), {"used": 0, "own": 0}

    def sentences(lines: Iterable[str]) -> Iterator[str]:
        for line in lines:
            if own.are_in(line := plain(line)):
                counts["own"] += 1
            elif sentence := spelled(line, alphabet):
                counts["used"] += 1
                yield sentence

    try:
        with reading(settings.lm_text):
            bigrams = count_bigrams(
                sentences(io.StringIO(file.read().decode(settings.codec), None))
            )
    except UnicodeError:
        raise InputError(
            f"data.lm_text: {settings.lm_text} is not text in {settings.encoding}. Save it so."
        ) from None
    left_out = f" {counts['own']:,} more hold the data's own transcripts, and are left out."
    if not bigrams:
        raise InputError(
            f"data.lm_text: {settings.lm_text} has no sentence in the transcripts' characters."
            + left_out * bool(counts["own"])
        )
    note = f"The decoder learns from {counts['used']:,} lines of data.lm_text."
    return bigrams, note + left_out * bool(counts["own"])


def plain(line: str) -> str:
    return unicodedata.normalize("NFKC", line).lower().replace("’", "'")


def spelled(line: str, alphabet: set[str]) -> str:
    """Drop the marks that transcripts lack, and the words that their characters can't spell."""
    line = re.sub(_MARK, lambda mark: mark[0] if mark[0] in alphabet else " ", line)
    return " ".join(w for w in line.split() if len(w) <= _LONGEST_WORD and alphabet.issuperset(w))


class _Transcripts:
    """Finds transcripts in a line, whatever their punctuation.

    Any six words in a row mark a long one. Most lines would hold a short one by chance, so that
    must fill some of the line's fields, or all that follows an id.
    """

    def __init__(self, transcripts: Iterable[str]) -> None:
        self._marks: set[tuple[str, ...]] = set()
        for words in filter(None, (_words(plain(text)) for text in transcripts)):
            self._marks.update(_runs(words) if len(words) >= _RUN else [words])

    def are_in(self, line: str) -> bool:
        fields = [*filter(None, map(_words, re.split(r'[\t|,;"]', line)))]
        ends = ((i, i + count) for i in range(len(fields)) for count in range(1, _RUN))
        joined = (sum(fields[start:end], ()) for start, end in ends)
        after_id = _words(re.sub(r"^\s*\S*", "", line))
        return not self._marks.isdisjoint(chain(_runs(_words(line)), joined, [after_id]))


def _words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", text))


def _runs(words: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    return zip(*(words[start:] for start in range(_RUN)), strict=False)
