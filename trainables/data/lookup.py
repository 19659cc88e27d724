"""Looks up the files that a manifest lists, with few requests if they are in an object store."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import unquote, urlsplit

import pyarrow.fs

from trainables.data.files import File
from trainables.remote import open_uri, overlapped

MANY_FILES = 1000
"""Fewer are asked for one by one, since their folder may hold millions of others."""
_WORTH_A_LISTING = 8
Place = tuple[Any, str]
"""This is a file system with a path in it."""


def files_beside(manifest: File, locations: Sequence[str]) -> list[File]:
    """Return what `File.beside` would for each location."""
    open_bucket = cache(open_uri)

    def place_of(location: str) -> Place:
        if "://" not in location:
            return manifest.place_of(location)
        if (uri := urlsplit(location)).scheme not in ("s3", "gs", "gcs"):
            return open_uri(location)
        query = f"?{uri.query}" * bool(uri.query)
        filesystem, bucket = open_bucket(f"{uri.scheme}://{uri.netloc}{query}")
        return filesystem, bucket + unquote(uri.path)

    places = {location: place_of(location) for location in dict.fromkeys(locations)}
    found, folders = dict[str, File](), defaultdict[tuple[int, str], list[str]](list)
    for location, (filesystem, path) in places.items():
        if filesystem.type_name == "local":
            found[location] = File.at(filesystem, path)
        else:
            folders[id(filesystem), path.rpartition("/")[0]].append(location)

    def by_listing(own: list[str]) -> dict[str, File]:
        filesystem, path = places[own[0]]
        with suppress(OSError):  # A reader may have the right to read, and not to list.
            listed = filesystem.get_file_info(pyarrow.fs.FileSelector(path.rpartition("/")[0]))
            infos = {info.path: info for info in listed if info.is_file}
            return {k: File(filesystem, infos[places[k][1]]) for k in own if places[k][1] in infos}
        return {}

    if len(places) - len(found) >= MANY_FILES:
        full = [own for own in folders.values() if len(own) >= _WORTH_A_LISTING]
        for files in overlapped(by_listing, full):
            found |= files
    rest = [location for location in places if location not in found]
    found |= zip(rest, overlapped(lambda k: File.at(*places[k]), rest), strict=True)
    return [found[location] for location in locations]
