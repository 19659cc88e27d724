"""Reads speech corpora that list their transcripts by utterance id: Kaldi's and LibriSpeech's."""

from collections.abc import Collection, Mapping

import pyarrow as pa

from trainables.data.delimited import wrong_encoding
from trainables.data.files import File
from trainables.data.manifests import attach_files, find_base
from trainables.data.settings import DataSettings
from trainables.data.sheet import Sheet
from trainables.errors import InputError, shown
from trainables.remote import overlapped

KALDI_FILES = ("wav.scp", "text", "segments", "utt2spk")


def read_kaldi(name: str, contents: Mapping[str, File], settings: DataSettings) -> Sheet:
    """Read ``wav.scp``, with any ``text``, ``segments`` and ``utt2spk`` beside it."""

    def lines(file: str, known: Collection[str] | None = None) -> dict[str, str]:
        return _by_id(f"{name}/{file}", contents[file], settings, known) if file in contents else {}

    recordings = lines("wav.scp")
    for recording, path in recordings.items():
        if path.endswith("|") or path.startswith("|"):
            raise InputError(
                f"{name}/wav.scp: {shown(recording)} is a command, and reading data runs none: "
                f"{shown(path)}. Convert the recordings to files, and list those."
            )
    segments = {utterance: rest.split() for utterance, rest in lines("segments").items()}
    for utterance, fields in segments.items():
        if len(fields) != 3 or fields[0] not in recordings:
            raise InputError(
                f"{name}/segments: {shown(utterance)} needs a recording from wav.scp, a start and "
                f"an end; found {shown(' '.join(fields))}"
            )
    ids = list(segments or recordings)
    columns = {"audio": [recordings[segments[i][0] if segments else i] for i in ids]}
    if segments:
        columns |= {
            "start_s": [segments[i][1] for i in ids],
            "end_s": [segments[i][2] for i in ids],
        }
    table = {key: pa.array(cells, pa.string()) for key, cells in columns.items()}
    for column, file in (("text", "text"), ("speaker", "utt2spk")):
        if (found := lines(file, set(ids))) or column == "text":
            table[column] = pa.array([found.get(i) for i in ids], pa.string())
    sheet = Sheet(name, pa.table(table), ids, typed=frozenset({"start_s", "end_s"}))
    base = find_base(name, contents["wav.scp"], columns["audio"][:20], settings) or ""
    return attach_files(sheet, contents["wav.scp"], "audio", "audio", base, settings)


def librispeech_table(
    name: str, paths: list[str], transcripts: Mapping[str, File], settings: DataSettings
) -> pa.Table:
    """Return the text and speaker of each clip, from the ``*.trans.txt`` files."""
    ids = [path.rpartition("/")[2].rpartition(".")[0] for path in paths]
    known, texts = set(ids), dict[str, str]()
    for found in overlapped(
        lambda path: _by_id(f"{name}/{path}", transcripts[path], settings, known), transcripts
    ):
        texts |= found
    speakers = [utterance.partition("-")[0] for utterance in ids]
    return pa.table({"text": pa.array(map(texts.get, ids), pa.string()), "speaker": speakers})


def _by_id(
    name: str, file: File, settings: DataSettings, known: Collection[str] | None
) -> dict[str, str]:
    """Read lines that each hold an id, which must be ``known``, and then anything."""
    try:
        lines = file.read().decode(settings.codec).splitlines()
    except UnicodeError:
        raise wrong_encoding(name, settings) from None
    found: dict[str, str] = {}
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        key, *rest = line.strip().split(maxsplit=1)
        if key in found and not settings.format_1:
            raise InputError(f"{name}, row {number}: {shown(key)} is listed twice.")
        if known is not None and key not in known:
            raise InputError(f"{name}, row {number}: no clip is named {shown(key)}.")
        found[key] = "".join(rest)
    return found
