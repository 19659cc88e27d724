"""A sweep's folder: making, finding and locking it, and writing its files whole."""

import os
import re
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from sweeps.environment import cache_folder, home
from trainables.atomic import atomic_write
from trainables.errors import InputError, choices

ID = re.compile(r"[\w-]+-\d{8}-[0-9a-f]{6}")
TRAINED = ("trials.parquet", "metrics.parquet", "best")
RESULTS = (*TRAINED, "report.html", "log.txt", "summary.json")
"""What is derived from the record."""


class NoSuchSweep(InputError):
    @classmethod
    def among(cls, text: str, ids: list[str]) -> "NoSuchSweep":
        others = choices(text, ids) if ids else f"{index()} has none yet."
        return cls(f"{text}: is no sweep's folder, id or name. {others}")


@dataclass(frozen=True)
class Folder:
    path: Path

    @property
    def spec(self) -> Path:
        return self.path / "spec.yaml"

    @property
    def journal(self) -> Path:
        return self.path / "journal.log"

    @property
    def summary(self) -> Path:
        return self.path / "summary.json"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def log(self) -> Path:
        return self.path / "log.txt"

    @property
    def bundle(self) -> Path:
        """The code and local data of a submitted sweep."""
        return self.path / "carried.zip"

    @property
    def stop_request(self) -> Path:
        return self.path / ".stop"

    @property
    def lock(self) -> Path:
        return self.path / ".driver.lock"

    @property
    def tracking_lock(self) -> Path:
        return self.path / ".tracking.lock"

    @property
    def owner(self) -> Path:
        """The token by which this copy holds the lease of the sweep's storage."""
        return self.path / ".owner"

    @property
    def best(self) -> Path:
        return self.path / "best"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the one writer. The system frees the lock however its holder ends."""
        lock = FileLock(self.lock)
        try:
            lock.acquire(timeout=0.5)
        except Timeout:
            raise InputError(f"{self.path}: this sweep is already running.") from None
        try:
            yield
        finally:
            lock.release()

    def with_bundle(self) -> AbstractContextManager[None]:
        """Return a context in which the files that were submitted with the sweep can be read."""
        from trainables.data.bundles import unzipped

        return unzipped(self.bundle.read_bytes() if self.bundle.exists() else None, cache_folder())

    def files(self, *names: str) -> Iterator[Path]:
        """Those so named that exist, and those within the folders so named."""
        for path in (self.path / name for name in names):
            yield from filter(Path.is_file, sorted(path.rglob("*")) if path.is_dir() else [path])

    def is_sweep(self) -> bool:
        return self.spec.is_file() and self.journal.is_file()

    def is_running(self) -> bool:
        try:
            # Long enough to tell a driver from another caller of this.
            with FileLock(self.lock, timeout=0.02).acquire(poll_interval=0.005):
                return False
        except Timeout:
            return True

    def require_vacant(self) -> None:
        if self.is_sweep():
            raise InputError(
                f"{self.path}: already holds a sweep. Continue it with `semisweep resume`, or "
                "choose another --out."
            )
        if is_occupied(self.path, but_for=self.lock.name):
            raise InputError(
                f"{self.path}: holds something else. --out takes a new or empty folder."
            )


def is_occupied(path: Path, but_for: str | None = None) -> bool:
    """Whether it is neither absent nor an empty folder."""
    return path.exists() and (not path.is_dir() or any(p.name != but_for for p in path.iterdir()))


def index() -> Path:
    """Holds every sweep under its id: the folder itself, or a link to it."""
    return home() / "sweeps"


def new_id(name: str) -> str:
    return f"{_slug(name)}-{time.strftime('%Y%m%d')}-{secrets.token_hex(3)}"


def create(sweep_id: str, folder: Folder) -> None:
    try:
        index().mkdir(parents=True, exist_ok=True)
        folder.path.mkdir(parents=True, exist_ok=True)
        if folder.path.resolve() != (index() / sweep_id).resolve():
            (index() / sweep_id).symlink_to(folder.path, target_is_directory=True)
    except OSError as error:
        raise InputError(f"{error.filename}: can't be created: {error.strerror}.") from None


def known() -> dict[str, Folder]:
    """Sweeps by id, oldest first."""
    specs = sorted(index().glob("*/spec.yaml"), key=lambda spec: spec.stat().st_mtime)
    # An --out that was emptied and used again has an old link too. The newest is the true one.
    newest = {
        s.parent.resolve(): s.parent for s in sorted(specs, key=lambda s: s.parent.lstat().st_mtime)
    }
    return {
        s.parent.name: Folder(s.parent.resolve())
        for s in specs
        if newest[s.parent.resolve()] == s.parent
    }


def pick(text: str, ids: Iterable[str]) -> str | None:
    """The id that is ``text``, or that of the one sweep with that name."""
    ids = list(dict.fromkeys(ids))
    named = [text] if text in ids else [i for i in ids if i.rsplit("-", 2)[0] == _slug(text)]
    if len(named) > 1:
        raise InputError(f"{text}: several sweeps have this name. Give an id: {', '.join(named)}")
    return named[0] if named else None


def find_folder(sweep: str | os.PathLike[str]) -> Folder:
    """By folder, id or name."""
    text = os.fspath(sweep)
    if (here := Folder(Path(text).expanduser().absolute())).is_sweep():
        return here
    sweeps = known()
    if sweep_id := pick(text, sweeps):
        return sweeps[sweep_id]
    raise NoSuchSweep.among(text, [*reversed(sweeps)])


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as partial:
        partial.write_text(text, encoding="utf-8")


def _slug(name: str) -> str:
    return re.sub(r"\W+", "-", name.lower())[:48].strip("-") or "sweep"
