"""The language model, the beam decoder, and the text that they may learn from."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import samples
from tests.helpers.training import CPU
from trainables.data.folds import Fold, held_out_split
from trainables.errors import InputError
from trainables.scoring.transcripts import transcript_metrics
from trainables.speech import language_model
from trainables.speech.decoding import BeamDecoder
from trainables.speech.language_model import END, LanguageModel, count_bigrams
from trainables.tasks.task import Task

CHARACTERS = " abc"
sentences = st.lists(st.text("abc", min_size=1, max_size=5), min_size=1, max_size=4).map(" ".join)
corpora = st.lists(sentences, min_size=1, max_size=6)


def heard(*frames, rest=1e-9):
    """Each frame is a character, or several that are equally likely. "_" is the blank."""
    scores = np.full((len(frames), 5), rest)
    for row, frame in zip(scores, frames, strict=True):
        row[[f"_{CHARACTERS}".index(each) for each in frame]] = 1 / len(frame)
    return np.log(scores)


def decoder_of(*texts):
    return BeamDecoder(CHARACTERS, count_bigrams(texts))


@given(corpora)
def test_every_contexts_probabilities_sum_to_one(texts):
    model = LanguageModel(count_bigrams(texts))
    for context in list(model.counts):
        total = sum(model.probability(context, character) for character in CHARACTERS + END)
        assert total == pytest.approx(1)


@given(corpora, st.data())
def test_clear_speech_is_written_as_it_was_said(texts, data):
    text = data.draw(st.sampled_from(texts))
    frames = itertools.chain.from_iterable((c, c, "_") for c in text)
    assert decoder_of(*texts)(heard(*frames)) == text


def test_the_lexicon_and_the_previous_word_settle_a_doubt():
    assert decoder_of("ab", "ab", "c", "c")(heard("a", "bc")) == "ab"
    assert decoder_of("ac", "ac", "b", "b")(heard("a", "bc")) == "ac"
    decode = decoder_of(*["a cb", "b cc"] * 5)
    assert [decode(heard(first, " ", "c", "_", "bc")) for first in "ab"] == ["a cb", "b cc"]


def test_unseen_words_are_spelled_only_where_words_are_often_new():
    said = heard(*"cba", rest=0.01)
    assert decoder_of("ab cab bca ba cc abc")(said) == "cba"
    assert decoder_of(*["ab cab bca ba cc abc"] * 20)(said) in ("ba", "cc", "cab", "bca", "abc")


@pytest.mark.parametrize("value", [math.nan, -math.inf, 0])
def test_a_diverged_models_outputs_are_decoded_without_a_crash(value):
    assert set(decoder_of("ab ab")(np.full((9, 5), value)).split()) <= {"ab"}


def test_words_of_rare_bigrams_stay_in_the_lexicon(monkeypatch):
    monkeypatch.setattr(language_model, "MAX_BIGRAMS", 1)
    texts = ["a"] * 9 + ["b cab", "c cab"]
    assert len(count_bigrams(texts)) == 4
    assert decoder_of(*texts)(heard("c", "ab", "abc")) == "cab"


@given(st.lists(st.tuples(sentences, sentences | st.just("")), min_size=1, max_size=5))
def test_the_kinds_of_error_are_jiwers(pairs):
    references, guesses = map(list, zip(*pairs, strict=True))
    expected = pytest.importorskip("jiwer").process_words(references, guesses)
    found = transcript_metrics(np.array(guesses, object), np.array(references, object))
    words = expected.hits + expected.substitutions + expected.deletions
    for kind in ("substitutions", "deletions", "insertions"):
        assert found[kind] == pytest.approx(getattr(expected, kind) / words)


def test_a_decoder_knows_no_transcript_that_its_run_holds_out(load_data, tmp_path):
    source, _ = samples.free_speech(tmp_path / "free.parquet")
    data = load_data(source, labeled=20, validation=10, refit=True)
    task = Task(data, CPU)
    assert task.objective._bigrams == count_bigrams(data.labeled.labels)
    for held_out in (True, Fold(0, 3), Fold(2, 3)):
        known = task.holding_out(held_out).objective._bigrams
        held = count_bigrams(held_out_split(data, held_out).labels)
        assert held and known + held == task.objective._bigrams


@pytest.mark.parametrize(
    "form",
    [
        "{}",
        "{}.",
        "17-3-0001 {}",
        "clip.wav,{}",
        "7\tx.wav\t{}\t2",
        '{{"text": "{}", "n": 1}}',
        "a|{}|b",
        "{},my clip",
    ],
)
def test_a_text_file_adds_words_but_none_of_the_datas_transcripts(load_data, tmp_path, form):
    source, texts = samples.free_speech(tmp_path / "free.parquet")
    lines = ["Abba, CAB-cab! über", "", *(form.format(text.upper()) for text in texts)]
    (tmp_path / "text.txt").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    data = load_data(source, labeled=20, lm_text=tmp_path / "text.txt")
    assert data.lm_text == count_bigrams(["abba cab cab"])
    assert "120 more hold the data's own transcripts" in " ".join(data.notes)
    assert data.fingerprint != load_data(source, labeled=20).fingerprint


def test_a_transcript_is_found_across_the_lines_of_a_wrapped_book(load_data, tmp_path):
    texts = [
        " ".join(words)
        for words in itertools.permutations(["a", "b", "c", "ab", "ca", "bc", "cb", "ba"])
    ][::2000]
    clips = [samples.encoded(samples.say(text)) for text in texts]
    source = samples.hugging_face(tmp_path / "long.parquet", "audio", clips, text=texts)
    (tmp_path / "book.txt").write_text("".join(f"{text[4:]}. Abc\n" for text in texts) + "abba")
    assert load_data(source, lm_text=tmp_path / "book.txt").lm_text == count_bigrams(["abba"])


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("xyz".encode("utf-16"), {}, "is not text in utf-8"),
        (b"xyz 12\n", {}, "no sentence in the transcripts' characters"),
        (b"abba", {"decoder": "greedy"}, "only the beam decoder"),
    ],
)
def test_an_unusable_text_file_is_named(load_data, tmp_path, content, settings, message):
    (tmp_path / "text.txt").write_bytes(content)
    source, _ = samples.free_speech(tmp_path / "free.parquet")
    with pytest.raises(InputError, match=message):
        load_data(source, lm_text=tmp_path / "text.txt", **settings)
