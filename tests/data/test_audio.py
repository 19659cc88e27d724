import json

import numpy as np
import pytest

from tests.helpers import samples
from trainables.data import audio
from trainables.data.media import Item
from trainables.errors import InputError

TEXTS, SAMPLES = zip(*samples.clips(), strict=True)
FORM = {"sample_rate": 8000, "shape": [40]}


@pytest.mark.parametrize(("rate", "mels"), [(8000, 40), (16_000, 80), (11_025, 40)])
def test_log_mel_agrees_with_librosa(rate, mels):
    librosa = pytest.importorskip("librosa")
    sound = np.random.default_rng(0).normal(0, 0.1, rate // 2).astype(np.float32)
    size = {8000: 256, 16_000: 512, 11_025: 512}[rate]
    filters = librosa.filters.mel(sr=rate, n_fft=size, n_mels=mels, htk=True, norm=None)
    spectra = librosa.stft(sound, n_fft=size, hop_length=rate // 100, win_length=rate // 40)
    expected = np.log(filters @ np.abs(spectra) ** 2 + 1e-6).T
    np.testing.assert_allclose(audio.log_mel(sound, rate, mels), expected, atol=1e-3)


def test_rate_channels_and_volume_do_not_matter():
    plain = audio.decode(Item(samples.encoded(samples.say("abc"))), FORM).astype(float)
    quiet = samples.say("abc", rate=44_100) / 4
    other = audio.decode(Item(samples.encoded(np.stack([quiet, quiet], 1), 44_100, "FLAC")), FORM)
    assert other.shape == plain.shape == (28, 40)
    assert np.abs(other - plain)[plain > -2].max() < 0.15


def test_a_wav_that_is_cut_short_is_refused_and_one_of_unknown_length_is_not():
    whole = samples.encoded(SAMPLES[0])
    with pytest.raises(ValueError, match="cut short"):
        audio.decode(Item(whole[: len(whole) // 2]), FORM)
    piped = whole[:40] + b"\xff" * 4 + whole[44:]
    assert np.array_equal(audio.decode(Item(piped), FORM), audio.decode(Item(whole), FORM))


def as_csv(root):
    rows = [f"clips/{index}.wav, {text.upper()} " for index, text in enumerate(TEXTS)]
    (root / "list.csv").write_text("\r\n".join(["path, Transcript", *rows]), "utf-8-sig")
    return root / "list.csv"


def as_parquet(root):
    contents = [samples.encoded(clip, kind="FLAC") for clip in SAMPLES]
    return samples.hugging_face(root / "clips.parquet", "audio", contents, text=TEXTS)


def as_librispeech(root):
    chapter = root / "dev/7/11"
    chapter.mkdir(parents=True)
    for index, clip in enumerate(SAMPLES):
        (chapter / f"7-11-{index:04}.flac").write_bytes(samples.encoded(clip, kind="FLAC"))
    lines = [f"7-11-{index:04} {text.upper()}" for index, text in enumerate(TEXTS)]
    (chapter / "7-11.trans.txt").write_text("\n".join(lines))
    return root / "dev"


def as_offsets(root):
    (root / "long.wav").write_bytes(samples.encoded(np.concatenate(SAMPLES)))
    starts = np.cumsum([0, *map(len, SAMPLES)]) / samples.RATE
    rows = [
        {"audio_filepath": "long.wav", "offset": start, "duration": end - start, "text": text}
        for start, end, text in zip(starts, starts[1:], TEXTS, strict=False)
    ]
    (root / "parts.jsonl").write_text("\n\n".join(map(json.dumps, rows)))
    return root / "parts.jsonl"


def as_common_voice(root):
    rows = [f"u{index}\t{index}.wav\t{text}\t2" for index, text in enumerate(TEXTS)]
    (root / "validated.tsv").write_text("\n".join(["client_id\tpath\tsentence\tup_votes", *rows]))
    return root / "validated.tsv"


def segments(root, per_second):
    as_offsets(root)
    ends = np.cumsum([0, *map(len, SAMPLES)]) * per_second / samples.RATE
    return zip(ends, ends[1:], TEXTS, strict=False)


def as_speechbrain(root):
    rows = [
        f"{(b - a) / samples.RATE},$data_root/long.wav,{a:.0f},{b:.0f},{text}"
        for a, b, text in segments(root, samples.RATE)
    ]
    (root / "train.csv").write_text("\n".join(["duration,wav,start,stop,text", *rows]))
    return root / "train.csv"


def as_milliseconds(root):
    rows = [f"long.wav,{a},{b},{text}" for a, b, text in segments(root, 1000)]
    (root / "parts.csv").write_text("\n".join(["audio,start_ms,end_ms,text", *rows]))
    return root / "parts.csv"


def with_durations_alone(root):
    for index, clip in enumerate(SAMPLES):
        (root / f"clips/{index}.wav").write_bytes(samples.encoded(np.tile(clip, 3)))
    return root / "manifest.json"


def as_kaldi(root):
    (folder := root / "data/train").mkdir(parents=True)
    parts = list(enumerate(segments(root, 1)))
    (folder / "wav.scp").write_text("all long.wav\n")
    (folder / "segments").write_text("".join(f"u{i} all {a} {b}\n" for i, (a, b, _) in parts))
    (folder / "text").write_text("".join(f"u{i} {text}\n" for i, (*_, text) in parts[::-1]))
    return folder


LAYOUTS = [as_csv, as_parquet, as_librispeech, as_offsets, as_common_voice, as_speechbrain]


@pytest.mark.parametrize("layout", [*LAYOUTS, as_milliseconds, with_durations_alone, as_kaldi])
def test_every_layout_gives_the_manifests_frames_and_texts(load_data, tmp_path, layout):
    expected, data = load_data(samples.manifest(tmp_path)), load_data(layout(tmp_path))
    assert (data.transcribe, data.classes) == (True, (" ", "a", "b", "c"))
    assert np.array_equal(data.offsets, expected.offsets)
    frames = np.arange(data.offsets[-1])
    assert np.array_equal(data.inputs[frames], expected.inputs[frames])
    assert list(data.test.labels) == [TEXTS[row] for row in data.test.rows]


def test_a_command_in_wav_scp_and_times_in_an_unknown_unit_are_refused(load_data, tmp_path):
    (as_kaldi(tmp_path) / "wav.scp").write_text(f"all touch {tmp_path}/ran |\n")
    with pytest.raises(InputError, match="is a command, and reading data runs none"):
        load_data(tmp_path / "data/train")
    rows = [f"long.wav,{a:.0f},{b:.0f},{text}" for a, b, text in segments(tmp_path, samples.RATE)]
    (tmp_path / "parts.csv").write_text("\n".join(["wav,start,stop,text", *rows]))
    with pytest.raises(InputError, match=r"Set data\.time_unit"):
        load_data(tmp_path / "parts.csv")
    assert len(load_data(tmp_path / "parts.csv", time_unit="samples").offsets) == 46


def test_a_folder_a_class_is_audio_classification(load_data, tmp_path):
    for index, (text, clip) in enumerate(samples.clips()):
        (tmp_path / "words" / text).mkdir(parents=True, exist_ok=True)
        (tmp_path / "words" / text / f"{index}.wav").write_bytes(samples.encoded(clip))
    data = load_data(tmp_path / "words")
    assert (data.kind, data.transcribe, set(data.classes)) == ("audio", False, set(TEXTS))


def rewrite(path, row, **changes):
    lines = path.read_text().splitlines()
    lines[row - 1] = json.dumps(json.loads(lines[row - 1]) | changes)
    path.write_text("\n".join(lines))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda m: (m.parent / "clips/2.wav").write_text("noise"), "row 3: the clip can't be read"),
        (lambda m: (m.parent / "clips/2.wav").unlink(), "row 3: no such file: 'clips/2.wav'"),
        (
            lambda m: (m.parent / "clips/2.wav").write_bytes(samples.encoded(np.zeros(0))),
            "row 3: .* no sound",
        ),
        (
            lambda m: (
                (m.parent / "clips/2.wav").write_bytes(samples.encoded(np.zeros(10**6))),
                rewrite(m, 3, duration=125),
            ),
            "row 3: .* limit is 120 s",
        ),
        (
            lambda m: rewrite(m, 5, text="abc " * 30),
            "row 5: the transcript .* too long for its clip",
        ),
        (lambda m: m.write_text(m.read_text() + "{oops"), "row 46: each line should be one JSON"),
    ],
)
def test_bad_clips_name_their_row(load_data, tmp_path, spoil, message):
    manifest = samples.manifest(tmp_path)
    spoil(manifest)
    with pytest.raises(InputError, match=rf"manifest\.json, {message}"):
        load_data(manifest)


def test_only_an_empty_transcript_is_no_label_and_test_text_adds_no_character(load_data, tmp_path):
    manifest = samples.manifest(tmp_path)
    clean = load_data(manifest)
    rewrite(manifest, clean.test.rows[0] + 1, text="null")
    assert "null" in load_data(manifest).test.labels
    assert load_data(manifest).classes == clean.classes
    rewrite(manifest, 1, text=" ")
    assert load_data(manifest).unlabeled.tolist() == [0]
