"""Reads a folder: of classes, with Hugging Face metadata, a speech corpus, or Parquet shards."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePosixPath

import pyarrow as pa

from trainables.data.corpora import librispeech_table, read_kaldi
from trainables.data.files import File
from trainables.data.labels import NO_CLASS
from trainables.data.media import Item, kind_of, loose_files
from trainables.data.parquet import read_parquet
from trainables.data.settings import DataSettings
from trainables.data.sheet import Sheet
from trainables.data.tables import CSV, JSON_LINES, PARQUET, WORKBOOKS, read_table
from trainables.errors import InputError, several, shown

METADATA_FILES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}
_TABLES = (*CSV, *JSON_LINES, *PARQUET, *WORKBOOKS)
_NO_EXAMPLE = re.compile(
    r"(?i)(.*/)?(readme|licen[cs]e|copying|notice)[^/]*"
    r"|.*\.(md|db|ini|xml|html|pdf|ya?ml|py|ipynb|log|zip|tar|scp|lab|textgrid)"
)


def read_folder(
    name: str, folder: File, settings: DataSettings, labeled: bool, every_row: bool
) -> Sheet:
    """With ``every_row``, a file that may be an example but can't be read is refused."""
    contents, by_layout = folder.contents(), not (settings.format_1 or settings.class_folder)
    if by_layout and "wav.scp" in contents:
        return read_kaldi(name, contents, settings)
    kinds = {path: kind_of(file.suffix, settings.format_1) for path, file in contents.items()}
    counts = Counter(kind for kind in kinds.values() if kind)
    if not counts:
        return _shards(name, contents, settings)
    [(kind, _)] = counts.most_common(1)
    paths = [path for path in contents if kinds[path] == kind]
    transcripts = {path: file for path, file in contents.items() if path.endswith(".trans.txt")}
    lists = [p for p in contents if _name(p).lower() in (*METADATA_FILES, "wav.scp")]
    if kind == "audio" and transcripts:
        table = librispeech_table(name, paths, transcripts, settings)
    elif by_layout and lists and (labeled or "/" not in "".join(lists)):
        table = _metadata(name, paths, {path: contents[path] for path in lists}, settings)
    else:
        if by_layout and labeled:
            _refuse_unused_labels(name, paths, contents, settings)
        table = _classes(name, paths, settings, labeled)
    others = [
        path
        for path, file in contents.items()
        if kinds[path] != kind and file.suffix not in _TABLES and not _NO_EXAMPLE.fullmatch(path)
    ]
    if others and every_row:
        noun = "an image" if kind == "image" else "a clip"
        problems = [
            f"{name}/{path}: is not {noun} of a known type. Convert or move it."
            for path in others[:8]
        ]
        raise several(problems, len(others), "such files")
    warnings = [
        f"{name}: passed over {len(others):,} other file(s), such as {shown(path)}."
        for path in others[:1]
    ]
    media = loose_files(kind, [Item(contents[path]) for path in paths])
    return Sheet(name, table, paths, media=media, warnings=tuple(warnings))


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _shards(name: str, contents: Mapping[str, File], settings: DataSettings) -> Sheet:
    paths = [path for path, file in contents.items() if file.suffix == ".parquet"]
    if not paths:
        raise InputError(f"{name}: holds no images, audio or Parquet files.")
    splits = _SPLITS & set(re.findall(r"[a-z]+", " ".join(paths).lower()))
    if len(splits) > 1 or "=" in paths[0]:
        raise InputError(
            f"{name}: its files are split ({', '.join(sorted(splits)) or paths[0]}). "
            "Name one file, or a folder of shards of one split with all columns in them."
        )
    return read_parquet(name, [contents[path] for path in paths], settings)


def _metadata(
    name: str, paths: list[str], lists: Mapping[str, File], settings: DataSettings
) -> pa.Table:
    """Return each file's row of the metadata. A file that it doesn't list has no label."""
    (listing, file), *others = lists.items()
    if others or "/" in listing:
        raise InputError(
            f"{name}: has labels in {', '.join(list(lists)[:8])}. Name one folder that has a "
            "single such file at its top, as data.source, data.validation or data.test."
        )
    sheet = read_table(f"{name}/{listing}", file, settings)
    named = (sheet.match_column(f"{start}file_name") for start in ("", "image_", "audio_"))
    column = next(filter(None, named), None) or sheet.require(
        settings.input or "file_name", "this layout"
    )
    known, rows, problems = set(paths), dict[str, int](), []
    for row, cell in enumerate(sheet.table[column].to_pylist()):
        path = PurePosixPath(str(cell).strip().replace("\\", "/")).as_posix()
        if path not in known or path in rows:
            problem = "is listed twice" if path in rows else "no such file"
            problems.append(f"{sheet.locate(row)}: {problem}: {shown(cell)}.")
        rows[path] = row
    if problems:
        raise several(problems, len(problems), "such rows")
    order = pa.array(map(rows.get, paths), pa.int64())
    return sheet.table.take(order).drop_columns(column)


def _refuse_unused_labels(
    name: str, paths: list[str], contents: Mapping[str, File], settings: DataSettings
) -> None:
    """Refuse a table that lists these files, unless one of its columns has the folders' names."""
    names = set(map(_name, paths))
    tops = {path.partition("/")[0].lower() for path in paths}
    for listing, file in contents.items():
        columns = []
        if "/" not in listing and file.suffix in _TABLES:
            with suppress(InputError, pa.ArrowException):
                table = read_table(listing, file, settings).table[:200]
                columns = [list(map(str, cells.drop_null().to_pylist())) for cells in table.columns]
        lists_files = any(re.split(r"[/\\]", c[0])[-1] in names for c in columns if c)
        agrees = any(c and {cell.lower() for cell in c} <= tops for c in columns)
        if lists_files and len(columns) > 1 and not agrees:
            raise InputError(
                f"{name}: {shown(listing)} lists these files, so its folders may not be the "
                "classes. Name it as the source, or set data.class_folder to top if they are."
            )


def _classes(name: str, paths: list[str], settings: DataSettings, labeled: bool) -> pa.Table:
    """Take each file's class from its top folder or, if the spec says so, from its own."""
    folders = [path.split("/")[:-1] for path in paths]
    if labeled and not (settings.class_folder or settings.format_1):
        _refuse_splits(name, [each for each in folders if each and each[0].lower() not in NO_CLASS])
    level = -1 if settings.class_folder == "parent" else 0
    labels = [
        each[level] if each and not {each[0].lower(), each[level].lower()} & NO_CLASS else None
        for each in folders
    ]
    return pa.table({"label": pa.array(labels, pa.string())})


def _refuse_splits(name: str, folders: list[list[str]]) -> None:
    """Refuse top folders that are named like splits, or that hold the same several folders."""
    inner = defaultdict[str, set[str]](set)
    for top, *below in folders:
        inner[top].update(below[:1])
    splits = [top for top in inner if _SPLITS & set(re.split("[^a-z]+|set$|data$", top.lower()))]
    uses = Counter(child for children in inner.values() for child in children)
    repeated = sum(count > 1 or len(inner) == 1 for count in uses.values())
    if (
        repeated > 1
        or len(splits) >= min(2, len(inner) or 1)
        or any(len(inner[s]) > 1 for s in splits)
    ):
        raise InputError(
            f"{name}: its folders ({', '.join(sorted(inner)[:8])}) look like splits, not classes. "
            "Name them as data.source, data.validation and data.test. Or set data.class_folder to "
            "top if they are the classes, or to parent for the folder that holds each file."
        )
