"""Creates, finds and locks a sweep's folder, and writes its files atomically."""

import os
import re
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from sweeps.environment import cache_folder, home
from trainables.atomic import atomic_write
from trainables.errors import InputError, choices

ID = re.compile(r"[\w-]+-\d{8}-[0-9a-f]{6}")
TRAINED = ("trials.parquet", "metrics.parquet", "predictions.parquet", "best")
RESULTS = (*TRAINED, "report.html", "log.txt", "summary.json")
"""These files and folders are derived from the record."""


class NoSuchSweep(InputError):
    @classmethod
    def among(cls, text: str, ids: list[str]) -> "NoSuchSweep":
        others = choices(text, ids) if ids else f"{index()} has none yet."
        return cls(f"{text}: is no sweep's folder, id or name. {others}")


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.spec = path / "spec.yaml"
        self.journal = path / "journal.log"
        self.summary = path / "summary.json"
        self.report = path / "report.html"
        self.predictions = path / "predictions.parquet"
        self.log = path / "log.txt"
        self.best = path / "best"
        self.bundle = path / "carried.zip"
        """The bundle holds a submitted sweep's code and local data, or tables given in memory."""
        self.code = path / "code.zip"
        self.origin = path / ".origin"
        """This file holds the folder's inode number, which a move keeps and a copy doesn't."""
        self.stop_request = path / ".stop"
        self.lock = path / ".driver.lock"
        self.tracking_lock = path / ".tracking.lock"
        self.owner = path / ".owner"
        """This file holds the token that identifies this copy in the storage's lease."""

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Become the only writer. The operating system frees the lock however its holder exits."""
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
        """Yield the named files that exist, and all files within the named folders."""
        for path in (self.path / name for name in names):
            for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
                parts = file.relative_to(self.path).parts
                if file.is_file() and not any(
                    p.startswith((".partial-", "__pycache__")) for p in parts
                ):
                    yield file

    def is_sweep(self) -> bool:
        return self.spec.is_file() and self.journal.is_file()

    def is_running(self) -> bool:
        try:
            # The timeout outlasts another caller of this method, so only a driver exceeds it.
            with FileLock(self.lock, timeout=0.02).acquire(poll_interval=0.005):
                return False
        except Timeout:
            return True
        except OSError:  # FileLock opens its file for writing, which a read-only folder refuses.
            return self.lock.exists() and _is_locked(self.lock)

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


def _is_locked(path: Path) -> bool:
    import fcntl

    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def is_occupied(path: Path, but_for: str | None = None) -> bool:
    """Return whether ``path`` is a file, or a folder that holds anything except ``but_for``."""
    return path.exists() and (not path.is_dir() or any(p.name != but_for for p in path.iterdir()))


def index() -> Path:
    """Return the folder that holds every sweep, or a link to it, under the sweep's id."""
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


def original_of(sweep_id: str, folder: Folder) -> Path | None:
    """Return the other folder that this machine knows as the sweep, if ``folder`` isn't that."""
    entry = known().get(sweep_id)
    return entry.path if entry and not entry.path.samefile(folder.path) else None


def is_original(sweep_id: str, folder: Folder) -> bool:
    """Return whether this is the sweep's own folder, perhaps moved, and not a copy of it."""
    if sweep_id in known():
        return not original_of(sweep_id, folder)
    return folder.origin.exists() and folder.origin.read_text() == str(folder.path.stat().st_ino)


def adopt(sweep_id: str, folder: Folder) -> None:
    """Make this the folder that the sweep's id leads to, as after it has been moved."""
    if sweep_id not in known():
        if (link := index() / sweep_id).is_symlink():
            link.unlink()
        create(sweep_id, folder)
    write_text(folder.origin, str(folder.path.stat().st_ino))


def known() -> dict[str, Folder]:
    """Return the sweeps on this machine by id, oldest first."""
    specs = sorted(index().glob("*/spec.yaml"), key=lambda spec: spec.stat().st_mtime)
    entries = [spec.parent for spec in specs]
    # An --out folder that was emptied and reused has a stale link too, so keep only the newest.
    newest = {e.resolve(): e for e in sorted(entries, key=lambda entry: entry.lstat().st_mtime)}
    return {e.name: Folder(e.resolve()) for e in entries if newest[e.resolve()] == e}


def pick(text: str, ids: Iterable[str]) -> str | None:
    """Return the id that equals ``text``, or the id of the only sweep with that name."""
    ids = list(dict.fromkeys(ids))
    named = [text] if text in ids else [i for i in ids if i.rsplit("-", 2)[0] == _slug(text)]
    if len(named) > 1:
        raise InputError(f"{text}: several sweeps have this name. Give an id: {', '.join(named)}")
    return named[0] if named else None


def find_folder(sweep: str | os.PathLike[str]) -> Folder:
    """Find a sweep on this machine by its folder, id or name."""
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
