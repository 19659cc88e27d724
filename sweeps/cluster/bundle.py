"""Gathers what is sent with a submitted spec: its local data, the user's code and a warm start."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from dashboards.live import View
from sweeps.search.kept_test import earlier_test
from sweeps.search.warm_start import earlier_winners
from sweeps.spec.encoders import local_encoder_files
from sweeps.spec.preparing import pinned
from sweeps.spec.schema import Spec
from sweeps.spec.user_code import Snapshot, init_files
from sweeps.store import folder as folders
from trainables.data.bundles import zip_files
from trainables.data.corpora import KALDI_FILES
from trainables.data.files import File
from trainables.data.folders import METADATA_FILES
from trainables.data.settings import DIGITS
from trainables.data.sources import read_sheet, require_file
from trainables.errors import InputError

MAX_BYTES = 95_000_000
"""Ray's server accepts uploads of up to 100 MiB."""
_LISTS = (".parquet", ".trans.txt", *(f"/{name}" for name in (*KALDI_FILES, *METADATA_FILES)))


def bundle(spec: Spec, quiet: bool) -> tuple[dict[str, Any], bytes | None]:
    """Return the Ray job's request and its zipped files, checking what can be checked locally."""
    sizes: dict[str, int] = {}
    total = 0
    for file in _files(spec):
        if file.filesystem.type_name == "local" and file.path not in sizes:
            sizes[file.path] = file.info.size
            total += file.info.size + 2 * len(file.path) + 80  # the zip's headers count too
        if total > MAX_BYTES:
            raise InputError(
                f"The local files, with {max(sizes, key=sizes.__getitem__)} the largest, come to "
                f"over {MAX_BYTES // 10**6} MB, the most that travels with a job. Put the data "
                "where the cluster can read it, and name it by a URI: s3://bucket/data, or "
                "file:///mnt/data for a shared mount."
            )
    locations = [location for _, location in spec.data.locations()]
    locations += [str(spec.model.get("init")), str(spec.data.lm_text)]
    if not any("://" in location for location in locations):
        with pinned(spec, quiet, download=False):
            pass
    request: dict[str, Any] = {"spec": spec.as_given()}
    if _is_local(spec.search.warm_start):
        request["starts"] = earlier_winners(spec)
        if earlier := earlier_test(spec, View().warn):
            request["earlier"] = base64.b64encode(earlier.to_bytes()).decode()
    return request, zip_files(sizes) if sizes else None


def _files(spec: Spec) -> Iterator[File]:
    yield from map(require_file, (*Snapshot.take(spec).paths, *init_files(spec)))
    yield from map(require_file, local_encoder_files(spec))
    if spec.data.lm_text and "://" not in spec.data.lm_text:
        yield require_file(spec.data.lm_text)
    for key, location in spec.data.locations():
        if location != DIGITS and "://" not in location:
            location = location.removesuffix("/wav.scp")
            if not (file := require_file(location)).is_folder:
                yield file  # its size is checked first, so that a huge file is never read
            sheet = read_sheet(location, spec.data.for_reading(key), key != "unlabeled")
            yield from sheet.media.files if sheet.media else ()
            if file.is_folder:
                yield from (f for f in file.contents().values() if f.path.lower().endswith(_LISTS))


def _is_local(warm_start: str | None) -> bool:
    """Return whether the warm start is on this machine. If not, it names a sweep on the cluster."""
    with suppress(InputError):
        return bool(warm_start and (Path(warm_start).exists() or folders.find_folder(warm_start)))
    return False
