"""Finds the files and packages behind a spec's ``module:name`` entries, without running them."""

import ast
import sys
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from pathlib import Path

from sweeps.spec.schema import Spec
from trainables.data.overlay import local_path

_OURS = ("trainables", "sweeps", "dashboards")


@dataclass
class UserCode:
    files: dict[str, str] = field(default_factory=dict)
    """This maps each file's name within its ``python_path`` folder to its full path."""
    installed: set[str] = field(default_factory=set)
    """These top-level modules are imported too, but are not the user's own files."""


def references(spec: Spec) -> list[str]:
    named = (spec.method, *spec.search.baselines, spec.model.get("factory", ""))
    return [name for name in named if ":" in name]


def find_code(entries: list[str], python_path: tuple[str, ...]) -> UserCode:
    """Find the named modules and all that they import. A package includes its data files."""
    code, seen = UserCode(), {*_OURS, *sys.stdlib_module_names}
    own = {local_path(folder) for folder in python_path}
    elsewhere = [folder for folder in sys.path if folder and folder not in own]
    pending = [entry.partition(":")[0].partition(".")[0] for entry in entries]
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        other = PathFinder.find_spec(name, elsewhere)
        files = {} if other and other.origin else _files(name, python_path)
        code.files |= files
        if not files:
            code.installed.add(name)
        for path in files.values():
            pending += _imports(Path(local_path(path))) if path.endswith(".py") else []
    return code


def _files(name: str, python_path: tuple[str, ...]) -> dict[str, str]:
    for folder in python_path:
        here = Path(local_path(folder))
        is_package = (here / name / "__init__.py").is_file()
        found = [here / f"{name}.py"]
        if is_package or not found[0].is_file():
            found = list((here / name).rglob("*" if is_package else "*.py"))
        names = [path.relative_to(here).as_posix() for path in found if path.is_file()]
        if names:
            return {n: f"{folder}/{n}" for n in names if "/." not in n and "__pycache__" not in n}
    return {}


def _imports(path: Path) -> list[str]:
    try:
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
    except (SyntaxError, ValueError):  # a package may hold a broken file that nothing imports
        return []
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [n.module for n in nodes if isinstance(n, ast.ImportFrom) and n.module and not n.level]
    return [name.partition(".")[0] for name in names]


def worker_files(spec: Spec) -> list[str]:
    """Return the local files that training needs, other than the data."""
    init = spec.model.get("init") or ""
    files = list(find_code(references(spec), spec.python_path).files.values())
    return files + [init] * bool(init and "://" not in init)
