"""Compresses framed records into shards of a bounded size."""

import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from isal import isal_zlib
from numpy.typing import NDArray
from zlib_ng import zlib_ng

from shardline.columns.arrays import byte_parts
from shardline.formats import paths
from shardline.formats.digest import file_sha256
from shardline.formats.manifest import Shard
from shardline.formats.tfrecord import SUFFIXES, WINDOW_BITS
from shardline.publish.convert.item import WorkItem
from shardline.store import Store

_CHUNK_BYTES = 2**20
_LARGE_ITEM_BYTES = 8 * 2**20  # of staged values. A smaller item is soon compressed in any way
_TRIED_BYTES = 2**18
_USUAL_LEVEL = 5  # level 6 takes half as long again, for 1%
_FAST_LEVEL = 3  # it takes 40% less time, for 15 to 25% more bytes
_LEAST_SAVING = 0.05
_MOST_OVER_USUAL = 1.25
_STORING = partial(zlib_ng.compressobj, 0, zlib_ng.DEFLATED)


def _compressor_for(records: memoryview, item: WorkItem) -> Callable[[int], Any]:
    """Tries an item's first records. The result makes a compressor, given its window bits."""
    if sum(part.bytes for part in item.parts) < _LARGE_ITEM_BYTES:
        return partial(zlib_ng.compressobj, _USUAL_LEVEL, zlib_ng.DEFLATED)
    tried = records[:_TRIED_BYTES]
    usual = len(zlib_ng.compress(tried, _USUAL_LEVEL))
    if usual > (1 - _LEAST_SAVING) * len(tried):
        return _STORING
    if len(isal_zlib.compress(tried, 1)) <= _MOST_OVER_USUAL * usual:  # it is five times as fast
        return partial(isal_zlib.compressobj, 1, isal_zlib.DEFLATED)
    return partial(zlib_ng.compressobj, _FAST_LEVEL, zlib_ng.DEFLATED)


class ShardWriter:
    """Writes one split of one item. The same records, added in the same blocks, give the same bytes."""

    def __init__(self, store: Store, item: WorkItem, split: str, folder: Path, *, deflate: bool = True) -> None:
        """Without `deflate`, as for files that are compressed already, gzip and zlib only add their checksum."""
        self._new_compressor: Callable[[int], Any] | None = None if deflate else _STORING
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
            self._compressor = None
            if bits:
                self._new_compressor = self._new_compressor or _compressor_for(chunk.data, self._item)
                self._compressor = self._new_compressor(bits)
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
        self._shards.append(Shard(path, [item.partition], self._rows, size, sha256, item.id))

    def _holds(self, path: str, sha256: str) -> bool:
        if not self._store.exists(path):
            return False
        with self._store.local(path) as file:
            return file_sha256(file) == sha256
