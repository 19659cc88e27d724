"""Reads a folder that holds one subfolder per class, the LibriSpeech layout or Parquet shards."""

import re
from collections import Counter

import pyarrow as pa

from trainables.data.files import File
from trainables.data.labels import NO_CLASS
from trainables.data.media import Item, kind_of, loose_files
from trainables.data.parquet import read_parquet
from trainables.data.settings import DataSettings
from trainables.data.sheet import Sheet
from trainables.errors import InputError, shown

_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}
_IGNORED_SUFFIXES = {".txt", ".md", ".csv", ".json", ".jsonl", ".db", ".ini", ""}


def read_folder(name: str, folder: File, settings: DataSettings, labeled: bool) -> Sheet:
    contents = folder.contents()
    kinds = {path: kind_of(file.suffix) for path, file in contents.items()}
    counts = Counter(kind for kind in kinds.values() if kind)
    if not counts:
        if paths := [path for path, file in contents.items() if file.suffix == ".parquet"]:
            splits = _SPLITS & set(re.findall(r"[a-z]+", " ".join(paths).lower()))
            if len(splits) > 1 or "=" in paths[0]:
                raise InputError(
                    f"{name}: its files are split ({', '.join(sorted(splits)) or paths[0]}). "
                    "Name one file, or a folder of shards of one split with all columns in them."
                )
            return read_parquet(name, [contents[path] for path in paths], settings)
        raise InputError(f"{name}: holds no images, audio or Parquet files.")
    [(kind, _)] = counts.most_common(1)
    paths = [path for path in contents if kinds[path] == kind]
    transcripts = {path: file for path, file in contents.items() if path.endswith(".trans.txt")}
    if kind == "audio" and transcripts:
        table = _librispeech(name, paths, transcripts)
    else:
        table = _classes(name, paths, labeled)
    skipped = [
        p
        for p, file in contents.items()
        if kinds[p] != kind and file.suffix not in _IGNORED_SUFFIXES
    ]
    notes = [
        f"{name}: passed over {len(skipped):,} other file(s), such as {shown(p)}."
        for p in skipped[:1]
    ]
    media = loose_files(kind, [Item(contents[path]) for path in paths])
    return Sheet(name, table, paths, media=media, notes=tuple(notes))


def _classes(name: str, paths: list[str], labeled: bool) -> pa.Table:
    """Label each file with the name of the top-level subfolder that it is in."""
    tops = [path.partition("/")[0] if "/" in path else None for path in paths]
    found = {top.lower() for top in tops if top} - NO_CLASS
    if labeled and found and (found <= _SPLITS or len(found & _SPLITS) > 1):
        raise InputError(
            f"{name}: its folders ({', '.join(sorted(found))}) are splits, not classes. Name them "
            "as data.source, data.validation and data.test."
        )
    labels = [top if top and top.lower() in found else None for top in tops]
    return pa.table({"label": pa.array(labels, pa.string())})


def _librispeech(name: str, paths: list[str], transcripts: dict[str, File]) -> pa.Table:
    """Read the ``*.trans.txt`` files, in which each line holds an utterance's id and its text."""
    ids = [path.rpartition("/")[2].rpartition(".")[0] for path in paths]
    known, texts = set(ids), {}
    for path, file in transcripts.items():
        try:
            lines = file.read().decode("utf-8-sig").splitlines()
        except UnicodeDecodeError as error:
            raise InputError(f"{name}/{path}: not UTF-8 text ({error}).") from None
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            utterance, *words = line.split()
            if utterance not in known:
                raise InputError(
                    f"{name}/{path}, row {number}: no clip is named {shown(utterance)}."
                )
            texts[utterance] = " ".join(words)
    text = pa.array([texts.get(utterance) for utterance in ids], pa.string())
    return pa.table({"text": text, "speaker": [utterance.partition("-")[0] for utterance in ids]})
