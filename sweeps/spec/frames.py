"""Gives a table in memory a path, so that a spec can name it."""

import hashlib
from pathlib import Path
from typing import Any

from sweeps.environment import cache_folder
from trainables.data.settings import DataSettings

_NAME = "frame.parquet"


def frame_path(frame: Any) -> str:
    """Save a table in the cache. Equal tables get the same path."""
    from trainables.data.cache import Cache
    from trainables.data.frames import save_frame

    cache = Cache(cache_folder())
    with cache.scratch() as scratch:
        save_frame(frame, saved := Path(scratch, _NAME))
        with saved.open("rb") as file:
            key = hashlib.file_digest(file, "sha256").hexdigest()[:32]
        return str((cache.get(key) or cache.add(key, lambda e: _move(saved, e))) / _NAME)


def _move(saved: Path, entry: Path) -> None:
    saved.rename(entry / _NAME)


def saved_frames(data: DataSettings) -> list[str]:
    """Return the paths that `frame_path` gave. A sweep copies them out of the cache."""
    return [location for _, location in data.locations() if is_saved_frame(location)]


def source_names(data: DataSettings) -> list[str]:
    """Name each source by its path or, if it came from memory, by its key."""
    return [f"data.{key}" if is_saved_frame(path) else path for key, path in data.locations()]


def describe_source(location: str) -> str:
    return "a table from memory" if is_saved_frame(location) else location


def is_saved_frame(location: str) -> bool:
    return Path(location).match(f"{cache_folder().name}/*/{_NAME}")
