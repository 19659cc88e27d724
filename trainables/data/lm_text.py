"""Reads ``data.lm_text``, a file of sentences from which the decoder learns more words."""

import io
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator

from trainables.data.settings import DataSettings
from trainables.data.sources import reading, require_file
from trainables.errors import InputError
from trainables.speech.language_model import Bigrams, count_bigrams

MAX_BYTES, _LONGEST_WORD = 100_000_000, 200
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
    """Finds transcripts in a line, whatever their punctuation, and whatever id stands before them.

    A short one is found only if it ends the line after at most one word, because most long lines
    would hold one by chance.
    """

    _RUN = 6

    def __init__(self, transcripts: Iterable[str]) -> None:
        words = (re.findall(r"\w+", plain(text)) for text in transcripts)
        self._starts = {tuple(each[: self._RUN]) for each in words if each}

    def are_in(self, line: str) -> bool:
        words = re.findall(r"\w+", line)
        runs = zip(*(words[start:] for start in range(self._RUN)), strict=False)
        after_id = re.findall(r"\w+", re.sub(r"^\s*[^\s,;|]*", "", line))
        return not self._starts.isdisjoint((tuple(words), tuple(after_id), *runs))
