"""Streams the rows of shards, in bounded memory, and names a shard that is not whole."""

import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from shardline.errors import DataError, ShardlineError
from shardline.formats.manifest import Compression, Shard
from shardline.reader.core.folder import Folder
from shardline.reader.core.layouts import RecordDecoder
from shardline.reader.core.records import check_records, records_in
from shardline.reader.core.rows import RowBuffer

_CHUNK_BYTES = 2**20
_BUCKET_CHUNK_BYTES = 4 * 2**20
# Decoding costs time for each column, however few its rows.
_COLUMN_BYTES = 2**14
_MOST_DECODED_BYTES = 16 * 2**20


def check_sizes(folder: Folder, shards: Iterable[Shard]) -> None:
    if folder.remote:  # it would be a request for each shard
        return
    for shard in shards:
        if (size := folder.size(shard.path)) != shard.bytes:
            raise damaged(folder, shard, f"it has {size:,} bytes in place of {shard.bytes:,}")


def damaged(folder: Folder, shard: Shard, reason: str) -> DataError:
    return DataError(f"{folder.url_of(shard.path)} is damaged: {reason}. Copy it again, or open another release.")


class RowCache(dict[str, list[RowBuffer]]):
    """Each shard's rows, under `cache=True`. Unlike a plain dict, it can be held weakly."""


@dataclass
class ShardReader:
    folder: Folder
    compression: Compression
    decoder: RecordDecoder
    verify: bool
    cache: bool | str | os.PathLike[str]
    held: RowCache
    verified: set[str]

    def rows(self, shard: Shard) -> Iterator[RowBuffer]:
        if self.cache is not True:
            return self._decoded(shard)
        if shard.path not in self.held:
            self.held[shard.path] = [rows.copy() for rows in self._decoded(shard)]
        return iter(self.held[shard.path])

    def _decoded(self, shard: Shard) -> Iterator[RowBuffer]:
        count, least = 0, min(_COLUMN_BYTES * len(self.decoder.held), _MOST_DECODED_BYTES)
        try:
            for records in records_in(self._stored(shard), self.compression, least):
                check_records(records)
                for rows in self.decoder.rows(records):
                    count += rows.count
                    yield rows
        except ShardlineError:
            raise
        except (ValueError, LookupError) as error:
            raise damaged(self.folder, shard, str(error)) from None
        if count != shard.records:
            raise damaged(self.folder, shard, f"it has {count:,} records in place of {shard.records:,}")

    def _stored(self, shard: Shard) -> Iterator[bytes]:
        folder, path = self.folder, shard.path
        if not isinstance(self.cache, bool):
            folder, path = self._copy(shard, Folder.at(os.fspath(self.cache))), shard.sha256
        if self.verify and shard.path not in self.verified:
            for _ in self._chunks(folder, path, shard, hashed=True):
                pass
            self.verified.add(shard.path)
        # gzip and zlib end in a checksum of their own.
        return self._chunks(folder, path, shard, hashed=self.compression == "none" and not self.verify)

    def _copy(self, shard: Shard, cache: Folder) -> Folder:
        copy = cache.url_of(shard.sha256)
        if not os.path.exists(copy) or os.path.getsize(copy) != shard.bytes:
            os.makedirs(cache.url, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=cache.url) as scratch:
                with open(f"{scratch}/shard", "wb") as file:
                    file.writelines(self._chunks(self.folder, shard.path, shard, hashed=True))
                os.replace(file.name, copy)
        return cache

    def _chunks(self, folder: Folder, path: str, shard: Shard, *, hashed: bool) -> Iterator[bytes]:
        digest, size = hashlib.sha256(), _BUCKET_CHUNK_BYTES if folder.remote else _CHUNK_BYTES
        for start in range(0, shard.bytes, size):
            stop = min(start + size, shard.bytes)
            if len(chunk := folder.read(path, start, stop)) != stop - start:
                raise damaged(self.folder, shard, f"it has {start + len(chunk):,} bytes in place of {shard.bytes:,}")
            if hashed:
                digest.update(chunk)
                if stop == shard.bytes and digest.hexdigest() != shard.sha256:
                    raise damaged(self.folder, shard, "its SHA-256 is not the manifest's")
            yield chunk


class Cursor:
    """A place in a shard. It only moves forward, since a compressed stream cannot seek."""

    def __init__(self, shards: ShardReader, shard: Shard) -> None:
        self._shard = shard
        self._stream = shards.rows(shard)
        self._rows = RowBuffer(0, {}, {})
        self.start = 0
        """The first row that it can still give."""

    def read(self, start: int, stop: int) -> list[RowBuffer]:
        found = []
        while True:
            end = self.start + self._rows.count
            if max(start, self.start) < min(stop, end):
                found.append(self._rows.slice(max(start, self.start) - self.start, min(stop, end) - self.start))
            if stop <= end:
                break
            self._rows, self.start = next(self._stream), end
        if stop == self._shard.records:
            for _ in self._stream:  # the checks come at its end
                pass
        return found
