"""Arrow rows grouped by a key, in memory while they are few and spilled to one file when they are many."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import BinaryIO, Generic, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardline.columns.borrowed import Borrowed
from shardline.columns.compact import compact_schema, compacted, own_schema
from shardline.store import Store
from shardline.store.records import Batch, Record

K = TypeVar("K", bound=Hashable)

MEMORY_BYTES = 48 * 2**20
BATCH_ROWS = 131_072
_DENSE_BYTES = 2**18  # zstd takes a millisecond to start on a batch, and LZ4 none
_WORTH_ZSTD = 0.85  # of the size. What shrinks less is left to LZ4, which passes over it


class Spilled(Record):
    """A buffer's rows in the store."""

    path: str
    batches: dict[int, list[int]]

    def read(self, store: Store, keys: Iterable[int], columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        return read_stored(store, ((self.path, index) for key in keys for index in self.batches.get(key, [])), columns)


class SpillBuffer(Generic[K]):
    """Add rows, `close`, then read. Within a key, rows keep the order in which they came."""

    def __init__(self, file: Path, schema: pa.Schema, *, compressed: bool = True) -> None:
        # Each batch that borrows is read from the start of a row group, so those are few.
        self._batch_rows = None if Borrowed.of(schema) else BATCH_ROWS
        self._compression = "lz4" if compressed else None
        self.file = file
        self.schema = schema
        self.rows: dict[K, int] = {}
        self.batches: dict[K, list[int]] = {}
        self._held: dict[K, list[pa.Table]] = {}
        self._held_bytes = 0
        self._written = 0
        self._in_file = False
        self._writer: pa.ipc.RecordBatchFileWriter | None = None
        self._stored_schema = schema

    def add(self, key: K, table: pa.Table) -> None:
        self._hold(key, table)
        self._account(table)

    def scatter(self, table: pa.Table, codes: NDArray[np.integer], keys: Sequence[K]) -> None:
        """Adds each row under `keys[code]`."""
        counts = np.bincount(codes, minlength=len(keys))
        present = np.flatnonzero(counts)
        if len(present) > 1:
            table = table.take(np.argsort(codes.astype(np.min_scalar_type(len(keys))), kind="stable"))
        start = 0
        for code in present.tolist():
            self._hold(keys[code], table.slice(start, counts[code]))
            start += counts[code]
        self._account(table)

    def close(self, *, to_file: bool = False) -> None:
        if (self._writer or to_file) and not self._in_file:
            self._spill(last=True).close()
            self._in_file = True

    def read(self, key: K, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        if key in self.batches:
            with self.file.open("rb") as file:
                yield from read_batches(file, self.batches[key], columns)
        elif key in self._held:
            table = pa.concat_tables(self._held[key])
            yield table if columns is None else table.select(columns)

    def table(self, *keys: K) -> pa.Table:
        tables = [table for key in keys for table in self.read(key)]
        return pa.concat_tables(tables) if tables else self.schema.empty_table()

    def put(self: "SpillBuffer[int]", store: Store, path: str) -> Spilled:
        """Moves the rows to the store, for another process to read."""
        self.close(to_file=True)
        store.put(path, self.file)
        return Spilled(path=path, batches=self.batches)

    def _hold(self, key: K, table: pa.Table) -> None:
        self._held.setdefault(key, []).append(table)
        self.rows[key] = self.rows.get(key, 0) + table.num_rows

    def _account(self, table: pa.Table) -> None:
        self._held_bytes += table.get_total_buffer_size()
        if self._held_bytes > MEMORY_BYTES:
            self._spill()

    def _spill(self, *, last: bool = False) -> pa.ipc.RecordBatchFileWriter:
        self._writer = self._writer or self._open(has_all=last)
        for key, tables in self._held.items():
            for batch in pa.concat_tables(tables).combine_chunks().to_batches(self._batch_rows):
                try:
                    stored = batch if self._stored_schema is self.schema else compacted(batch, self._stored_schema)
                except pa.ArrowInvalid:
                    self._writer, stored = self._widened(self._writer), batch
                self._writer.write_batch(stored)
                self.batches.setdefault(key, []).append(self._written)
                self._written += 1
        self._held, self._held_bytes = {}, 0
        return self._writer

    def _open(self, *, has_all: bool) -> pa.ipc.RecordBatchFileWriter:
        """Chooses the file's compression and types by the rows that are held."""
        if self._compression and self._held and self._held_bytes >= _DENSE_BYTES * len(self._held):
            held = pa.concat_tables(table for tables in self._held.values() for table in tables)
            self._stored_schema = compact_schema(held, is_all=has_all)
            some = held.slice(0, len(held) * _DENSE_BYTES // self._held_bytes + 1).combine_chunks().to_batches()
            tried = b"".join(compacted(batch, self._stored_schema).serialize() for batch in some)
            self._compression = "zstd" if len(pa.compress(tried, "zstd")) < _WORTH_ZSTD * len(tried) else "lz4"
        return self._new_file()

    def _new_file(self) -> pa.ipc.RecordBatchFileWriter:
        options = pa.ipc.IpcWriteOptions(compression=self._compression, use_threads=False)
        return pa.ipc.new_file(str(self.file), self._stored_schema, options=options)

    def _widened(self, narrow: pa.ipc.RecordBatchFileWriter) -> pa.ipc.RecordBatchFileWriter:
        """Writes the file again in the rows' own types, which happens once at most."""
        narrow.close()
        with self.file.open("rb") as file:
            self.file.unlink()
            self._stored_schema = self.schema
            writer = self._new_file()
            for table in read_batches(file, range(self._written)):
                writer.write_table(table)
        return writer


def coalesced(tables: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    """Joins small tables, until they have this many rows or take twice a buffer's memory."""
    held: list[pa.Table] = []
    count = size = 0
    for table in tables:
        held.append(table)
        count, size = count + len(table), size + table.nbytes
        if count >= rows or size >= 2 * MEMORY_BYTES:
            yield pa.concat_tables(held)
            held, count, size = [], 0, 0
    if count:
        yield pa.concat_tables(held)


def read_batches(
    file: BinaryIO, indices: Sequence[int], columns: Sequence[str] | None = None, store: Store | None = None
) -> Iterator[pa.Table]:
    """Reads chosen batches of a buffer's file, and of those only the chosen columns. `store` has what it borrows."""
    reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
    if store and (borrowed := Borrowed.of(reader.schema)):
        for rest in read_batches(file, indices):
            yield from borrowed.completed(store, rest, columns)
        return
    if columns:
        fields = [reader.schema.get_field_index(name) for name in columns]
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        reader = pa.ipc.open_file(file, options=options)
    own = own_schema(reader.schema)
    for index in indices:
        table = pa.Table.from_batches([reader.get_batch(index)])
        table = table if own is None else table.cast(own)
        yield table if columns is None else table.select(columns)


def read_stored(store: Store, batches: Iterable[Batch], columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    for path, group in groupby(batches, itemgetter(0)):
        with store.open(path) as file:
            yield from read_batches(file, [index for _, index in group], columns, store)
