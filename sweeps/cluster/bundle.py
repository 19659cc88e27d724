"""Gathers what travels with a submitted spec: its local data, users' code and a warm start."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from sweeps.exports.user_code import worker_files
from sweeps.search.warm_start import earlier_winners
from sweeps.spec.preparing import prepare
from sweeps.spec.schema import Spec
from sweeps.store import folder as folders
from trainables.data.bundles import zip_files
from trainables.data.files import File
from trainables.data.settings import DIGITS
from trainables.data.sources import read_sheet, require_file
from trainables.errors import InputError

MAX_BYTES = 95_000_000
"""Ray's server takes 100 MiB."""


def bundle(spec: Spec, quiet: bool) -> tuple[dict[str, Any], bytes | None]:
    """The job's request and its files. What can be checked here is checked."""
    sizes: dict[str, int] = {}
    total = 0
    for file in _files(spec):
        if file.filesystem.type_name == "local" and file.path not in sizes:
            sizes[file.path] = file.info.size
            total += file.info.size + 2 * len(file.path) + 80  # with its entries in the zip
        if total > MAX_BYTES:
            raise InputError(
                f"The local files, with {max(sizes, key=sizes.__getitem__)} the largest, come to "
                f"over {MAX_BYTES // 10**6} MB, the most that travels with a job. Put the data "
                "where the cluster can read it, and name it by a URI: s3://bucket/data, or "
                "file:///mnt/data for a shared mount."
            )
    if not any(
        "://" in str(place) for _, place in (*spec.data.locations(), ("", spec.model.get("init")))
    ):
        prepare(spec, quiet)
    request: dict[str, Any] = {"spec": spec.as_given()}
    if _is_here(spec.search.warm_start):
        request["starts"] = earlier_winners(spec)
    return request, zip_files(sizes) if sizes else None


def _files(spec: Spec) -> Iterator[File]:
    yield from map(require_file, worker_files(spec))
    for key, place in spec.data.locations():
        if place != DIGITS and "://" not in place:
            if not (file := require_file(place)).is_folder:
                yield file  # before it is read, which a huge one must not be
            sheet = read_sheet(place, spec.data, key != "unlabeled")
            yield from sheet.media.files if sheet.media else ()
            if file.is_folder:
                tables = (".parquet", ".trans.txt")
                yield from (
                    each for each in file.contents().values() if each.path.lower().endswith(tables)
                )


def _is_here(warm_start: str | None) -> bool:
    """Otherwise it names a sweep on the cluster."""
    with suppress(InputError):
        return bool(warm_start and (Path(warm_start).exists() or folders.find_folder(warm_start)))
    return False
