"""Parses the paths and URIs by which users name a sweep in remote storage."""

from pathlib import Path
from urllib.parse import unquote

from trainables.errors import InputError


def checked_storage(location: str) -> str:
    from trainables.data.settings import no_credentials

    try:
        return no_credentials(location)
    except ValueError as error:
        raise InputError(f"storage: {error}") from None


def split_stored(text: str) -> tuple[str, str] | None:
    """Split a sweep's storage path into the storage and the id. Return None for other text."""
    if "://" in text:
        base, mark, query = checked_storage(text).partition("?")
        root, _, name = base.rstrip("/").rpartition("/")
        return root + mark + query, unquote(name)
    path = Path(text).absolute()
    is_stored = (path / "journal").is_dir() and (path / "spec.yaml").is_file()
    return (str(path.parent), path.name) if is_stored else None
