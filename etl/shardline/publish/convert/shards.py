"""Compresses framed records into shards of a bounded size."""

import hashlib
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from zlib_ng import zlib_ng

from shardline.columns.arrays import byte_parts
from shardline.formats import paths
from shardline.formats.digest import file_sha256
from shardline.formats.manifest import Shard
from shardline.formats.tfrecord import SUFFIXES, WINDOW_BITS
from shardline.publish.convert.item import WorkItem
from shardline.store import Store

# On shuffled rows this gives shards 18% smaller than ISA-L does, and level 6 costs half as much again for 1%.
_USUAL_LEVEL = 5
# Where an item has many Examples, compressing them is most of its work. This takes 40% less time, for 15% more bytes.
_FAST_LEVEL = 3
_MANY_RECORDS = 100_000
_CHUNK_BYTES = 2**20


class ShardWriter:
    """Writes one split of one item. The same records, added in the same blocks, give the same bytes."""

    def __init__(self, store: Store, item: WorkItem, split: str, folder: Path, *, deflate: bool = True) -> None:
        """Without `deflate`, as for files that are compressed already, gzip and zlib only add their checksum."""
        self._level = _level_of(item, split) if deflate else 0
        self._store = store
        self._item = item
        self._split = split
        self._path = folder / split
        self._chunk_bytes = min(_CHUNK_BYTES, item.shard_size // 8)
        self._shards: list[Shard] = []
        self._file: BinaryIO | None = None

    def add(self, framed: pa.Array, rows: NDArray[np.integer]) -> None:
        """Appends framed records. `rows` has the number of rows in each."""
        offsets, data = byte_parts(framed)
        start = 0
        while start < len(framed):
            stop = max(int(np.searchsorted(offsets, offsets[start] + self._chunk_bytes, "right")) - 1, start + 1)
            self._add_chunk(data[offsets[start] : offsets[stop]], int(rows[start:stop].sum()))
            start = stop

    def close(self) -> list[Shard]:
        self._finish()
        return self._shards

    def _add_chunk(self, chunk: NDArray[np.uint8], rows: int) -> None:
        # A chunk that does not compress grows by a little.
        if self._file and self._file.tell() + len(chunk) * 1.01 + 64 > self._item.shard_size:
            self._finish()
        if self._file is None:
            self._file = self._path.open("wb")
            self._hash = hashlib.sha256()
            self._rows = 0
            bits = WINDOW_BITS.get(self._item.compression)
            self._compressor = zlib_ng.compressobj(self._level, zlib_ng.DEFLATED, bits) if bits else None
        self._rows += rows
        if self._compressor:
            # Flushed, so that the size of the file is known before the next chunk.
            self._write(self._compressor.compress(chunk) + self._compressor.flush(zlib_ng.Z_SYNC_FLUSH))
        else:
            self._write(chunk.data)

    def _write(self, data: bytes | memoryview) -> None:
        assert self._file
        self._file.write(data)
        self._hash.update(data)

    def _finish(self) -> None:
        if self._file is None:
            return
        if self._compressor:
            self._write(self._compressor.flush())
        item, size, sha256 = self._item, self._file.tell(), self._hash.hexdigest()
        self._file.close()
        self._file = None
        # The name holds the content's hash, so an item that runs twice can replace no published bytes.
        name = f"{self._split}-{item.partition}-{item.id[:6]}{len(self._shards):03d}-{sha256[:12]}"
        path = paths.shard(item.transform, name + SUFFIXES[item.compression])
        earlier = item.earlier.get(self._split, [])[len(self._shards) :]
        if same := bool(earlier) and earlier[0].sha256 == sha256:
            path = earlier[0].path
        if not (same and self._holds(path, sha256)):
            self._store.put(path, self._path)
        level = self._level if self._level not in (0, _USUAL_LEVEL) else None
        self._shards.append(Shard(path, [item.partition], self._rows, size, sha256, item.id, compression_level=level))

    def _holds(self, path: str, sha256: str) -> bool:
        if not self._store.exists(path):
            return False
        with self._store.local(path) as file:
            return file_sha256(file) == sha256


def _level_of(item: WorkItem, split: str) -> int:
    """That of the shards which these replace, if there are any, since only the same bytes can keep their paths."""
    if earlier := item.earlier.get(split):
        return earlier[0].compression_level or _USUAL_LEVEL
    is_large = item.layout == "examples" and item.compression != "none" and item.rows >= _MANY_RECORDS
    return _FAST_LEVEL if is_large else _USUAL_LEVEL
