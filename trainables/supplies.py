"""All that a worker needs besides its jobs, and how it reaches a node that shares no disk."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from trainables.data import carried
from trainables.data.cache import Cache
from trainables.data.dataset import Dataset
from trainables.data.store import Store
from trainables.plugins import extend_import_path
from trainables.storage import Place

_PROBE = ".probe"


@dataclass(frozen=True)
class Probe:
    """Finds out whether a node can work for this driver."""

    checkpoints: Place
    token: bytes
    release: str

    @classmethod
    def lay(cls, checkpoints: Place) -> "Probe":
        probe = cls(checkpoints, secrets.token_bytes(16), version("semisweep"))
        (checkpoints / _PROBE).write(probe.token)
        return probe

    def remove(self) -> None:
        (self.checkpoints / _PROBE).delete()

    def check(self) -> None:
        """Raises OSError, with words that follow the node's name."""
        if (own := version("semisweep")) != self.release:
            raise OSError(f"has semisweep {own}, and the driver has {self.release}")
        answer = self.checkpoints / f"{_PROBE}-{secrets.token_hex(4)}"
        try:
            if (self.checkpoints / _PROBE).read() != self.token:
                raise OSError("it sees other files there than the driver does")
            answer.write(self.token)
            answer.delete()
        except OSError as error:
            raise OSError(
                f"can't use {self.checkpoints}: {error}. `storage` should be a mount or an S3 URI "
                "that every node can read and write"
            ) from None


@dataclass(frozen=True)
class Supplies:
    dataset: Dataset
    probe: Probe
    python_path: tuple[str, ...]
    cache_folder: Callable[[], Path]
    """Called on the worker's own node."""
    code: bytes | None = None
    """Users' modules and pretrained weights, from `carried.pack`."""
    depot: Place | None = None
    """Holds the decoded images or clips, for nodes whose cache lacks them."""

    def stock_depot(self) -> None:
        if self.depot is None or not isinstance(self.dataset.inputs, Store):
            return
        for entry in (path.parent for path in self.dataset.inputs.paths):
            if not (mark := self.depot / f"{entry.name}.whole").exists():
                (self.depot / entry.name).upload(entry)
                mark.write(b"")

    @contextmanager
    def received(self) -> Iterator[Dataset]:
        """On a worker. Raises OSError as `Probe.check` does."""
        self.probe.checkpoints.trust()
        self.probe.check()
        dataset = self.dataset
        if isinstance(dataset.inputs, Store):
            paths = tuple(map(self._fetch, dataset.inputs.paths))
            dataset = replace(dataset, inputs=replace(dataset.inputs, paths=paths))
        with carried.unpacked(self.code, self.cache_folder()):
            extend_import_path(self.python_path)
            yield dataset

    def _fetch(self, path: Path) -> Path:
        if self.depot is None:
            if not path.exists():
                raise OSError(f"can't see the decoded data in {path.parent}. Set `storage`")
            return path
        cache, name = Cache(self.cache_folder()), path.parent.name
        key = name.rpartition("-")[0]
        cache.root.mkdir(parents=True, exist_ok=True)
        with FileLock(cache.root / f".{name}.lock"):  # one download serves the node's workers
            return (cache.find(key) or cache.add(key, (self.depot / name).download)) / path.name
