"""Takes a snapshot of the code behind a spec's ``module:name`` entries, without running it.

A sweep trains and exports from its snapshot, so later edits can't change it. A snapshot travels to
clusters, exports and MLflow, so it holds only the files that the code needs.
"""

import ast
import hashlib
import io
import re
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path, PurePosixPath

from sweeps.spec.schema import Spec
from trainables.data.overlay import local_path
from trainables.errors import InputError, shown
from trainables.plugins import CodeScope, installed_path

_OURS = ("trainables", "sweeps", "dashboards")
_SECRET_CODE = re.compile(r"(?i)credential|secret|passw(or)?d")
_SECRET_DATA = re.compile(
    rf"{_SECRET_CODE.pattern}|(?<![a-z])(tokens?|keys?|api_?key|auth|env|netrc)(?![a-z])"
    r"|service.?account|id_(rsa|ed25519)|\.(pem|p12|pfx)$"
)


@dataclass(frozen=True)
class Snapshot:
    files: Mapping[str, bytes] = field(default_factory=dict)
    """These are the files' contents, by their names within a folder of ``python_path``."""
    installed: frozenset[str] = frozenset()
    """These top-level modules are imported too, but are not the user's own files."""
    paths: tuple[str, ...] = ()
    """This is where the files were read from, if they were just read."""

    @classmethod
    def take(cls, spec: Spec) -> "Snapshot":
        own = {local_path(folder) for folder in spec.python_path}
        elsewhere = [folder for folder in installed_path() if folder not in own]
        paths: dict[str, str] = {}

        def listing(name: str, is_module: bool) -> list[str]:
            other = PathFinder.find_spec(name, elsewhere) if is_module else None
            found = {} if other and other.origin else _find(name, is_module, spec.python_path)
            paths.update(found)
            return list(found)

        def read(name: str) -> bytes:
            return Path(local_path(paths[name])).read_bytes()

        for name in spec.include:
            if not listing(name, False):
                raise InputError(f"include: no folder of python_path holds {shown(name)}.")
        found = _needed(references(spec), spec.include, listing, read)
        return cls(found.files, found.installed, tuple(paths[name] for name in found.files))

    @classmethod
    def unzip(cls, content: bytes) -> "Snapshot":
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return cls({name: archive.read(name) for name in archive.namelist()})

    def zipped(self) -> bytes:
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for name in sorted(self.files):
                archive.writestr(zipfile.ZipInfo(name), self.files[name])
        return content.getvalue()

    def only(self, entries: Sequence[str], include: Sequence[str]) -> "Snapshot":
        """Return the part that some of the entries need."""

        def listing(top: str, is_module: bool) -> list[str]:
            own = f"{top}.py" if is_module else top
            return [name for name in self.files if name == own or name.startswith(f"{top}/")]

        return _needed(entries, include, listing, self.files.__getitem__)

    def fingerprint(self, entries: Sequence[str], include: Sequence[str]) -> str | None:
        """Hash the entries' code. Of an installed package, only the named module counts."""
        code, modules = self.only(entries, include), sorted(e.partition(":")[0] for e in entries)
        hasher = hashlib.sha256(code.zipped())
        for module in (m for m in modules if m.partition(".")[0] in code.installed):
            with suppress(ImportError, OSError, ValueError):
                if (found := find_spec(module)) and found.origin:
                    hasher.update(Path(found.origin).read_bytes())
        return hasher.hexdigest()[:32] if entries else None

    @contextmanager
    def imported(self) -> Iterator["Snapshot"]:
        """Inside, the users' modules are imported from this snapshot."""
        if not self.files:
            yield self
            return
        with tempfile.TemporaryDirectory(prefix="semisweep-code-") as folder:
            zipfile.ZipFile(io.BytesIO(self.zipped())).extractall(folder)
            try:
                with CodeScope(Path(folder)):
                    yield self
            except InputError as error:
                if not isinstance(error.__cause__, FileNotFoundError | ModuleNotFoundError):
                    raise
                raise InputError(
                    f"{error}\nYour code runs from a copy of {shown(sorted(self.files))}. List any "
                    "other file that it needs under the spec's key include."
                ) from error


def references(spec: Spec) -> list[str]:
    members = spec.blend.members if spec.blend else ()
    named = (spec.method, *spec.search.baselines, *members, spec.model.get("factory", ""))
    return [name for name in dict.fromkeys(named) if ":" in name]


def init_files(spec: Spec) -> list[str]:
    """Return the file of pretrained weights, if there is one on this machine."""
    init = spec.model.get("init") or ""
    return [init] * bool(init and "://" not in init)


def _find(name: str, is_module: bool, python_path: Iterable[str]) -> dict[str, str]:
    """Return the paths of a top-level module's files, or of a file or folder's."""
    for folder in python_path:
        here = Path(local_path(folder))
        found = [here / (f"{name}.py" if is_module else name)]
        is_package = (here / name / "__init__.py").is_file()
        if is_package or not found[0].is_file():
            found = list((here / name).rglob("*" if is_package or not is_module else "*.py"))
        names = [path.relative_to(here).as_posix() for path in found if path.is_file()]
        visible = [n for n in names if n == name or ("/." not in n and "__pycache__" not in n)]
        if visible:
            return {n: f"{folder}/{n}" for n in visible}
    return {}


def _needed(
    entries: Sequence[str],
    include: Sequence[str],
    listing: Callable[[str, bool], list[str]],
    read: Callable[[str], bytes],
) -> Snapshot:
    """Follow the imports from the entries, and add the package data that the code names."""
    files: dict[str, bytes] = {}
    packages: dict[str, list[str]] = {}
    modules = [entry.partition(":")[0] for entry in entries]
    pending = [n for top in include for n in listing(top, False) if n == top or not _is_secret(n)]
    while modules or pending:
        for parts in (module.split(".") for module in modules):
            if (top := parts[0]) not in (*_OURS, *sys.stdlib_module_names):
                own = packages[top] = packages[top] if top in packages else listing(top, True)
                stems = ["/".join(parts[: count + 1]) for count in range(len(parts))]
                pending += [n for s in stems for n in (f"{s}.py", f"{s}/__init__.py") if n in own]
        modules = []
        while pending:
            if (name := pending.pop()) in files:
                continue
            if _is_secret(name) and name not in include:
                raise InputError(
                    f"{name}: is imported by your code, and would go into exports and MLflow. Read "
                    "secrets from the environment or, if it holds none, list it under include."
                )
            files[name] = read(name)
            imports, texts = _mentions(name, files[name]) if name.endswith(".py") else ([], set())
            modules += imports
            siblings = packages.get(name.partition("/")[0], [])
            pending += [n for n in siblings if PurePosixPath(n).name in texts and not _is_secret(n)]
    return Snapshot(files, frozenset(top for top, own in packages.items() if not own))


def _is_secret(name: str) -> bool:
    if name.endswith(".py"):
        return bool(_SECRET_CODE.search(name.rpartition("/")[2]))
    return bool(_SECRET_DATA.search(name.partition("/")[2] or name))


def _mentions(name: str, source: bytes) -> tuple[list[str], set[str]]:
    """Return the modules that a file may import, and the file names among its strings."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):  # Importing it will say what is wrong.
        return [], set()
    modules, texts, package = [], set(), name.split("/")[:-1]
    for node in nodes:
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            base += [node.module] if node.module else []
            modules += [".".join([*base, alias.name]) for alias in node.names if base]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            texts.add(node.value.rpartition("/")[2])
    return modules, texts
