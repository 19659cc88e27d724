"""Reads manifests, which are tables whose rows name image or audio files."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from trainables.data.files import File, suffix_of
from trainables.data.lookup import files_beside
from trainables.data.media import Item, MediaKind, kind_of, loose_files
from trainables.data.reading import ColumnRole
from trainables.data.segments import segments_of
from trainables.data.settings import DataSettings
from trainables.data.sheet import Sheet, column_key
from trainables.data.transcripts import USUAL_NAMES
from trainables.errors import MAX_LISTED, InputError, several, shown

_SAMPLE = 20
_SURE_NAMES = {"audio", "audio_filepath", "image"}
_PLACEHOLDER = re.compile(r"^(\$\w+|\$?\{\w+\})/")
"""SpeechBrain starts its paths with one, such as ``$data_root``."""


def with_listed_files(sheet: Sheet, file: File, settings: DataSettings) -> Sheet:
    """Attach the files that a manifest lists. A plain table is returned without any.

    A table may note each row's file name and still be a table. So the files must be found, unless
    the columns' names, or the lack of anything else to learn from, leave no doubt.
    """
    named = settings.input and sheet.require(settings.input, "data.input")
    passed_over = (*settings.ignore, *(() if settings.format_1 or named else settings.keep))
    for column in [named] if named else sheet.table.column_names:
        if not sheet.is_text(column) or column_key(column) in map(column_key, passed_over):
            continue
        paths = [path for path in sheet.table[column][:_SAMPLE].to_pylist() if path]
        if not (kind := paths and kind_of(suffix_of(paths[0].strip()), settings.format_1)):
            continue
        base = find_base(sheet.name, file, paths, settings)
        is_sure = named or column_key(column) in _SURE_NAMES or sheet.table.num_columns <= 2
        is_speech = kind == "audio" and any(map(sheet.match_column, USUAL_NAMES))
        if base is not None or is_sure or (is_speech and not settings.format_1):
            return attach_files(sheet, file, column, kind, base or "", settings)
        warning = (
            f"{sheet.name}: is read as a table, because the files in column {shown(column)} are "
            "not near it. Set data.media_folder to use them, or list it under data.ignore."
        )
        sheet = replace(sheet, warnings=(*sheet.warnings, warning))
    if named:
        raise InputError(
            f"{sheet.name}: data.input, {shown(named)}, lists no image or audio files."
        )
    return sheet


def find_base(name: str, file: File, paths: Sequence[str], settings: DataSettings) -> str | None:
    """Return the folder that the paths start from, relative to the manifest's, if one has them."""

    def holds(base: str) -> bool:
        return any("://" not in p and file.beside(_location(base, p)).exists for p in paths)

    if settings.media_folder:
        return settings.media_folder.replace("{name}", PurePosixPath(file.path).name.split(".")[0])
    if holds(""):
        return ""
    if settings.format_1:
        return None
    if any("://" in path for path in paths):
        return ""
    found = [base for base in (*file.beside(".").subfolders(), "..", "../..") if holds(base)]
    if len(found) > 1:
        raise InputError(
            f"{name}: its files could be in {' or '.join(map(shown, found))}. Set "
            "data.media_folder to the right one."
        )
    return found[0] if found else None


def attach_files(
    sheet: Sheet, file: File, column: str, kind: MediaKind, base: str, settings: DataSettings
) -> Sheet:
    files, problems, missing = [], list[str](), 0
    paths = sheet.table[column].to_pylist()
    found = iter(files_beside(file, [_location(base, path) for path in paths if path]))
    for row, path in enumerate(paths):
        listed = next(found) if path else None
        if listed is None or not listed.exists or listed.is_folder:
            missing += 1
            if missing <= MAX_LISTED:
                problems.append(f"{sheet.locate(row)}: no such file: {shown(path)}.")
        files.append(listed)
    if missing:
        problems[0] += " Paths start from the manifest's folder, or from data.media_folder."
        raise several(problems, missing, "missing files")
    items, roles = [Item(each) for each in files], list[ColumnRole]()
    if kind == "audio":
        items, roles = segments_of(sheet, items, settings)
    role = ColumnRole(name=column, role="input", detail=f"files in {shown(base)}" * bool(base))
    return replace(sheet, media=loose_files(kind, items), roles=(role, *roles), warnings=())


def _location(base: str, path: str) -> str:
    path = _PLACEHOLDER.sub("", path.strip())
    is_whole = not base or "://" in path or path.startswith("/")
    return path if is_whole else f"{base}/{path}"
