"""This module delivers the data and code that a worker needs, even without a shared disk."""

import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from trainables.data.bundles import extracted, unzipped
from trainables.data.cache import Cache
from trainables.data.dataset import Dataset
from trainables.data.mapped import MappedArray
from trainables.data.saved_tables import InputsByPath
from trainables.data.shards import Layout, layout_path
from trainables.plugins import CodeScope, extend_import_path
from trainables.storage import StoragePath

_PROBE = ".probe"


@dataclass(frozen=True)
class NodeProbe:
    """A probe checks that a node has the driver's release and can use its checkpoint storage."""

    checkpoints: StoragePath
    token: bytes
    release: str

    @classmethod
    def create(cls, checkpoints: StoragePath) -> "NodeProbe":
        probe = cls(checkpoints, secrets.token_bytes(16), version("semisweep"))
        (checkpoints / _PROBE).write(probe.token)
        return probe

    def remove(self) -> None:
        (self.checkpoints / _PROBE).delete()

    def check(self) -> None:
        """Raise OSError if this node can't be used. The message reads on from the node's name."""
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
class WorkerContext:
    datasets: Mapping[str | None, Dataset]
    """This holds the data as each encoder gives it, or under None if there is no encoder."""
    probe: NodeProbe
    python_path: tuple[str, ...]
    cache_folder: Callable[[], Path]
    """This is called on the worker's own node, to find that node's cache."""
    code: bytes | None = None
    """This is the zipped snapshot of the user's modules."""
    weights: bytes | None = None
    """These are the files of ``model.init`` and of encoders to fine-tune, from `zip_files`."""
    shared_cache: StoragePath | None = None
    """This holds the sweep's encoded inputs, for nodes whose own cache lacks them."""
    shards: StoragePath | None = None
    """This holds the decoded images and clips of all the sweeps in the storage."""

    def for_this_machine(self) -> "WorkerContext":
        """Return a context to send to local workers, which then map a table's cached file.

        The table would otherwise be copied into Ray's object store, as other nodes need.
        """
        datasets = dict(self.datasets)
        for key, dataset in datasets.items():
            if dataset.inputs_file:
                by_path: Any = InputsByPath(dataset.inputs_file)
                datasets[key] = replace(dataset, inputs=by_path)
        return replace(self, datasets=datasets)

    def fill_shared_cache(self) -> None:
        if self.shared_cache is None:
            return
        mapped = (d.inputs for d in self.datasets.values() if isinstance(d.inputs, MappedArray))
        for entry in (path.parent for inputs in mapped for path in inputs.paths):
            mark = self.shared_cache / f"{entry.name}.whole"
            if not (self._is_in_shards(entry.name) or mark.exists()):
                (self.shared_cache / entry.name).upload(entry)
                mark.write(b"")

    @contextmanager
    def received(self) -> Iterator[dict[str | None, Dataset]]:
        """Set up a worker and yield its data. Raise OSError as `NodeProbe.check` does."""
        self.probe.checkpoints.trust()
        self.probe.check()
        datasets = dict(self.datasets)
        for key, dataset in datasets.items():
            if isinstance(dataset.inputs, MappedArray):
                paths = tuple(map(self._fetch, dataset.inputs.paths))
                datasets[key] = replace(dataset, inputs=replace(dataset.inputs, paths=paths))
        extend_import_path(self.python_path)
        scope = CodeScope(extracted(self.code, self.cache_folder())) if self.code else nullcontext()
        with scope, unzipped(self.weights, self.cache_folder()):
            yield datasets

    def _fetch(self, path: Path) -> Path:
        if self.shared_cache is None:
            if not path.exists():
                raise OSError(f"can't see the decoded data in {path.parent}. Set `storage`")
            return path
        name, own = path.parent.name, self.shared_cache

        def fill(entry: Path) -> None:
            if self.shards and self._is_in_shards(name):
                Layout.read(layout_path(self.shards, name)).join(self.shards, entry)
            else:
                (own / name).download(entry)

        return Cache(self.cache_folder()).add_once(name.rpartition("-")[0], fill) / path.name

    def _is_in_shards(self, entry: str) -> bool:
        return self.shards is not None and layout_path(self.shards, entry).exists()
