"""This module imports users' own code, which a spec names as ``module:name``."""

import re
import sys
from collections.abc import Iterable
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import ModuleType
from typing import Any

from trainables.data.overlay import local_path
from trainables.errors import InputError, shown

_appended: set[str] = set()


def extend_import_path(folders: Iterable[str]) -> None:
    """Append folders to ``sys.path``, last so that they can't shadow an installed package."""
    new = [folder for folder in map(local_path, folders) if folder not in sys.path]
    sys.path += new
    _appended.update(new)
    invalidate_caches()


def installed_path() -> list[str]:
    """Return ``sys.path`` without the folders that specs have added."""
    return [folder for folder in sys.path if folder and folder not in _appended]


class CodeScope:
    """Inside, the modules in ``folder`` are imported from there. Outside, they are hidden.

    So two exports or sweeps in one process can have different modules of the same name.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._modules = str(folder), dict[str, ModuleType]()
        files = (path.relative_to(folder) for path in folder.rglob("*.py"))
        self._names = {file.parts[0].removesuffix(".py") for file in files}

    def __enter__(self) -> None:
        self._outer = self._swap(self._modules)
        sys.path.insert(0, self._folder)
        sys.path_importer_cache.pop(self._folder, None)

    def __exit__(self, *_: object) -> None:
        sys.path.remove(self._folder)
        self._modules = self._swap(self._outer)

    def _swap(self, modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
        names = [name for name in list(sys.modules) if name.partition(".")[0] in self._names]
        before = {name: sys.modules.pop(name) for name in names}
        sys.modules.update(modules)
        return before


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
            f"{key}: can't load {reference}: {type(error).__name__}: {error}. A module is looked "
            "for among the installed ones, beside the spec and in the working folder."
        ) from error
