"""This module imports users' own code, which a spec names as ``module:name``."""

import re
import sys
from collections.abc import Iterable
from importlib import import_module, invalidate_caches
from typing import Any

from trainables.data.overlay import local_path
from trainables.errors import InputError, shown


def extend_import_path(folders: Iterable[str]) -> None:
    """Append folders to ``sys.path``, last so that they can't shadow an installed package."""
    sys.path += [folder for folder in map(local_path, folders) if folder not in sys.path]
    invalidate_caches()


def resolve(reference: str, key: str) -> Any:
    if not re.fullmatch(r"\w+(\.\w+)*:\w+", reference):
        raise InputError(f"{key}: should read module:name; found {shown(reference)}")
    module, name = reference.split(":")
    if module == "__main__":
        raise InputError(
            f"{key}: workers can't import __main__. Move {name} to a module of its own."
        )
    try:
        return getattr(import_module(module), name)
    except Exception as error:
        raise InputError(
            f"{key}: can't load {reference}: {error!r}. A module is looked for among the installed "
            "ones, beside the spec and in the working folder."
        ) from error
