"""Keeps a sweep's copy in its ``storage``, from which any machine can resume or export it."""

import json
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from dashboards.live import View
from sweeps.environment import default_storage
from sweeps.spec.loading import read_stored, to_yaml
from sweeps.spec.schema import Spec
from sweeps.store import folder as folders
from sweeps.store.folder import RESULTS, Folder, write_text
from sweeps.store.lease import Lease
from sweeps.store.locations import checked_storage, split_stored
from sweeps.store.mirror import Mirror, read_journal
from trainables.errors import InputError
from trainables.storage import StoragePath


def storage_of(spec: Spec) -> StoragePath | None:
    return StoragePath(spec.storage) / str(spec.id) if spec.storage else None


def checkpoints_of(spec: Spec, folder: Folder) -> StoragePath:
    return (storage_of(spec) or StoragePath.of(folder.path)) / "checkpoints"


@contextmanager
def storage_errors(storage: StoragePath | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"storage: {storage} can't be used: {error}") from None


def require_writable(storage: str) -> None:
    with storage_errors(storage):
        probe = StoragePath(storage) / f".probe-{secrets.token_hex(4)}"
        probe.write(b"")
        probe.delete()


def _lease(storage: StoragePath, folder: Folder) -> Lease:
    token = folder.owner
    if not token.exists():
        write_text(token, secrets.token_hex(8))
    return Lease(storage, f"{token.read_text()}-{token.stat().st_ino}")


def runs_elsewhere(folder: Folder) -> bool:
    with suppress(OSError):
        if storage := storage_of(read_stored(folder.spec)):
            return _lease(storage, folder).seems_taken()
    return False


@contextmanager
def leased(
    storage: StoragePath, folder: Folder, say: Callable[[str], None], is_new: bool = False
) -> Iterator[Lease]:
    """Hold the storage's lease. The caller must already hold the folder's lock."""
    lease = _lease(storage, folder)
    with storage_errors(storage):
        lease.acquire(say, is_new)
    try:
        yield lease
    finally:
        with suppress(OSError):  # a lease that can't be released expires
            lease.release()


@contextmanager
def mirrored(
    spec: Spec, folder: Folder, say: Callable[[str], None], is_new: bool
) -> Iterator[Mirror | None]:
    """Become the only writer of the sweep's storage, if any. The copy there is authoritative."""
    with ExitStack() as stack:
        mirror = None
        if storage := storage_of(spec):
            with storage_errors(storage):
                if not is_new and folder.journal.stat().st_size and not holds_sweep(storage):
                    raise OSError("the sweep is no longer there. Is it mounted?")
                lease = stack.enter_context(leased(storage, folder, say, is_new))
                mirror = Mirror(folder.journal, storage, lease)
                stack.callback(mirror.close)
                if not is_new and holds_sweep(storage):
                    _fetch_spec(storage, folder)
        yield mirror


def send(spec: Spec, folder: Folder, *names: str) -> None:
    """Copy files and folders of the sweep's folder to its storage, if it has one."""
    if storage := storage_of(spec):
        for file in folder.files(*names):
            name = file.relative_to(folder.path).as_posix()
            (storage / name).write(file.read_bytes(), durably=True)


def locate(sweep: str | os.PathLike[str], storage: str | None = None) -> Folder:
    """Find a sweep as `find_folder` does, or by its storage path, or by id in the default storage.

    A sweep that is found in a storage is fetched from there.
    """
    text = os.fspath(sweep)
    if parts := split_stored(text):
        stored = StoragePath(parts[0]) / parts[1]
        with storage_errors(stored):
            if not (folders.ID.fullmatch(parts[1]) and holds_sweep(stored)):
                raise InputError(
                    f"{stored}: holds no sweep. Give a storage with a sweep's id after it."
                )
            return _fetch(stored)
    try:
        return refreshed(folders.find_folder(text))
    except folders.NoSuchSweep:
        root = checked_storage(storage or default_storage() or "")
        with storage_errors(root):
            if not (root and folders.ID.fullmatch(text) and holds_sweep(StoragePath(root) / text)):
                raise
            return _fetch(StoragePath(root) / text)


def refreshed(folder: Folder) -> Folder:
    """Return the folder, after updating it if another machine has continued its sweep."""

    def seconds(summary: StoragePath) -> float:
        with suppress(FileNotFoundError, ValueError):
            return json.loads(summary.read())["seconds"]
        return 0

    if storage := storage_of(read_stored(folder.spec)):
        try:
            if seconds(storage / folder.summary.name) > seconds(StoragePath.of(folder.summary)):
                _fetch_into(storage, folder)
        except OSError as error:
            View().warn(f"{storage} can't be read, so this copy may be out of date: {error}")
    return folder


def holds_sweep(storage: StoragePath) -> bool:
    return (storage / "spec.yaml").exists()


def _fetch(storage: StoragePath) -> Folder:
    sweep_id = storage.parts[-1]
    folder = folders.known().get(sweep_id) or Folder(folders.index() / sweep_id)
    folders.create(sweep_id, folder)
    _fetch_into(storage, folder)
    return folder


def _fetch_into(storage: StoragePath, folder: Folder) -> None:
    if folder.is_running():
        return
    with folder.locked():
        # The summary comes last, so that a fetch that was cut short is repeated.
        StoragePath.of(folder.journal).write(read_journal(storage))
        _fetch_spec(storage, folder)
        wanted = (folder.bundle.name, folder.code.name, *RESULTS)
        for name in sorted(storage.names(), key=lambda name: name == folder.summary.name):
            if name.partition("/")[0] in wanted and ".." not in name.split("/"):
                (StoragePath.of(folder.path) / name).write((storage / name).read())


def _fetch_spec(storage: StoragePath, folder: Folder) -> None:
    """Fetch the spec. Another machine may have extended it, or may name the storage differently."""
    copy = folder.path / ".stored-spec.yaml"
    copy.write_bytes((storage / "spec.yaml").read())
    try:
        spec = read_stored(copy)
    finally:
        copy.unlink()
    if spec.id != storage.parts[-1]:
        raise InputError(f"{storage}: holds the sweep {spec.id}, and should be named so.")
    write_text(folder.spec, to_yaml(spec.plain() | {"storage": storage.root}))
