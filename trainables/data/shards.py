"""Keeps decoded images and clips in shards, each written whole, and joins them into one array.

A shard is a Parquet file with a row for each item, and is named by their ids. So any number of
writers need no lock, and one that is killed loses only the shard in hand.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from numpy.typing import NDArray

from trainables.data.decoding import attempts, codec_for
from trainables.data.pieces import Piece, Problems, cause_of, loaded, short_hash
from trainables.remote import overlapped
from trainables.storage import StoragePath

ROWS = "rows.parquet"
"""In a cache entry this holds the `Layout` of ``values``."""
_SHARD_BYTES, _SHARDS_AT_ONCE = 1 << 26, 4
_INDEX = pa.schema(
    {
        "id": pa.uint64(),
        "key": pa.uint64(),
        "hash": pa.uint64(),  # of the decoded values
        "length": pa.int64(),
        "inspected": pa.string(),
    }
)
_SHARD = _INDEX.insert(0, pa.field("values", pa.large_binary()))


@dataclass(frozen=True)
class Shards:
    """These are one data set's shards in one form, in ``folder`` under ``root``."""

    root: StoragePath
    folder: str
    kind: str
    form: dict[str, Any]

    def index(self) -> pa.Table:
        """Return a row for each stored item, with its ``shard`` and without its values."""

        def read(name: str) -> pa.Table:
            table = (self.root / self.folder / name).read_with(_read_index)
            return table.append_column("shard", pa.repeat(name, len(table)))

        empty = _INDEX.append(pa.field("shard", pa.string())).empty_table()
        return pa.concat_tables([empty, *self.root.each(read, self.names())])

    def names(self) -> list[str]:
        return sorted(n for n in (self.root / self.folder).names() if not n.startswith("."))

    def has(self, piece: Piece) -> bool:
        return self._path(piece.ids).exists()

    def add(self, piece: Piece) -> Problems:
        """Decode and store all of a piece's items that can be read."""
        codec, problems, rows, size = codec_for(self.kind), Problems(), list[Any](), 0

        def decode(source: Any) -> tuple[Any, ...]:
            if isinstance(source, Exception):
                raise source
            item, key = source
            inspected, array = codec.inspect_and_decode(item, self.form)
            values = array.tobytes()
            return values, key, short_hash(values), len(array), json.dumps(inspected)

        results = attempts(loaded(piece.items), decode)
        for row, own_id, result in zip(piece.rows.tolist(), piece.ids, results, strict=True):
            if isinstance(result, Exception):
                problems[row] = cause_of(result)
                continue
            rows.append((result[0], int(own_id), *result[1:]))
            if (size := size + len(result[0])) >= _SHARD_BYTES:
                self._write(rows)
                rows, size = [], 0
        if rows:
            self._write(rows)
        return problems

    def _write(self, rows: Sequence[tuple[Any, ...]]) -> None:
        table = pa.table([*map(list, zip(*rows, strict=True))], schema=_SHARD)
        self._path(table["id"].to_numpy()).write(_to_bytes(table))

    def _path(self, ids: NDArray[Any]) -> StoragePath:
        return self.root / self.folder / f"{hashlib.sha256(ids.tobytes()).hexdigest()[:32]}.parquet"


@dataclass(frozen=True)
class Layout:
    """A layout has the index of each of a sheet's rows, and so says how its shards are joined."""

    folder: str
    kind: str
    form: dict[str, Any]
    rows: pa.Table

    @classmethod
    def read(cls, path: StoragePath) -> "Layout":
        rows = _open(pa.BufferReader(path.read())).read(use_threads=False)
        folder, kind, form = json.loads(rows.schema.metadata[b"layout"])
        return cls(folder, kind, form, rows)

    def write(self, path: StoragePath) -> None:
        about = {"layout": json.dumps([self.folder, self.kind, self.form])}
        path.write(_to_bytes(self.rows.replace_schema_metadata(about)))

    def column(self, name: str) -> NDArray[Any]:
        return self.rows[name].to_numpy()

    def is_stored(self, root: StoragePath) -> bool:
        return set(self._shards()) <= set(Shards(root, self.folder, self.kind, self.form).names())

    def join(self, root: StoragePath, entry: Path) -> None:
        """Fill a cache entry from the shards under ``root``, a few at a time."""
        frame = prod(self.form["shape"]) * np.dtype(codec_for(self.kind).DTYPE).itemsize
        offsets = np.concatenate([[0], self.column("length").cumsum() * frame])
        require_room(entry.parent, offsets[-1])
        order = np.argsort(self.column("id"))
        ids = self.column("id")[order]

        def copy(name: str) -> None:
            path = root / self.folder / name
            content = path.read()
            try:
                shard = _open(pa.BufferReader(content)).read(["id", "values"], use_threads=False)
            except (OSError, pa.ArrowException):
                path.delete()
                raise OSError(f"found {path} damaged. The next try decodes it again") from None
            own = shard["id"].to_numpy()
            starts, ends = np.searchsorted(ids, own), np.searchsorted(ids, own, "right")
            for values, start, end in zip(shard["values"], starts, ends, strict=True):
                for row in order[start:end]:
                    _write_at(file.fileno(), memoryview(values.as_buffer()), offsets[row])

        with (entry / "values").open("wb") as file:
            list(overlapped(copy, self._shards(), _SHARDS_AT_ONCE))
        self.write(StoragePath.of(entry / ROWS))

    def _shards(self) -> list[str]:
        return self.rows["shard"].unique().to_pylist()


def layout_path(root: StoragePath, entry: str) -> StoragePath:
    """Return where a storage keeps the layout of the cache entry of this name."""
    return root / "layouts" / f"{entry}.parquet"


def require_room(folder: Path, size: float) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise OSError(
            f"needs at least {size / 1e9:,.1f} GB in {folder} for decoded data, and "
            f"{free / 1e9:,.1f} GB are free. Make room, or set SEMISWEEP_HOME"
        )


def _write_at(descriptor: int, content: memoryview, offset: int) -> None:
    while content:  # A disk that fills up writes a part first, and fails only the next call.
        written = os.pwrite(descriptor, content, offset)
        content, offset = content[written:], offset + written


def _open(file: Any) -> pyarrow.parquet.ParquetFile:
    return pyarrow.parquet.ParquetFile(file, pre_buffer=True, page_checksum_verification=True)


def _read_index(file: Any) -> pa.Table:
    try:
        return _open(file).read(_INDEX.names, use_threads=False)
    except pa.ArrowInvalid:  # A power cut has left it short, so its items are decoded again.
        return _INDEX.empty_table()


def _to_bytes(table: pa.Table) -> bytes:
    pyarrow.parquet.write_table(
        table,
        sink := pa.BufferOutputStream(),
        compression="none",
        use_dictionary=["inspected", "shard"],
        write_statistics=False,
        write_page_checksum=True,
    )
    return bytes(sink.getvalue())
