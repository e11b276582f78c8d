"""Each worker's blocks and NumPy batches of a reading, read by Python threads."""

import functools
import itertools
import weakref
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardline.formats.manifest import Feature
from shardline.reader.core.layouts import RecordDecoder, decoder_for
from shardline.reader.core.options import BatchFormat, ListForm, padding, usable_cores
from shardline.reader.core.order import Order, Pool, RowSize, ShardRange
from shardline.reader.core.reading import Reading
from shardline.reader.core.rows import RowBuffer
from shardline.reader.core.schedule import WorkerEpoch
from shardline.reader.core.shards import Cursor, RowCache, ShardReader

# Reads pools in parallel and cuts them into blocks: runs of equal batches, which a framework takes in one call.

BLOCK_BYTES = 16 * 2**20
_MOST_CURSORS = 64


class BatchBlock(NamedTuple):
    rows: RowBuffer
    batch_size: int
    draw: int
    places: NDArray[np.int64]
    """Position in the epoch of each batch's first row."""


def blocks(epochs: Iterable[WorkerEpoch], shards: ShardReader, order: Order, threads: int) -> Iterator[BatchBlock]:
    executor = ThreadPoolExecutor(threads, "shardline-reader")
    try:
        # One stream for all epochs, so that the next epoch's first pool is read ahead like any other.
        epochs, ahead = itertools.tee(epochs)
        pools = (pool for part in ahead for span in part.spans for pool in order.pools(part.epoch, part.passes, span))
        stream = _Stream(_loaded(pools, shards, executor), order.row_size)
        for part in epochs:
            for size, left in part.batches:
                while left:
                    number = min(left, max(stream.block_rows() // size, 1))
                    rows, places = stream.take(number * size)
                    yield BatchBlock(rows.widened(), size, part.draw, places[::size])
                    left -= number
    finally:
        executor.shutdown(wait=False, cancel_futures=True)


class _Stream:
    """The rows that successive pools deliver, as one sequence."""

    def __init__(self, pools: Iterator[tuple[Pool, RowBuffer]], row_size: RowSize) -> None:
        self._pools = pools
        self._row_size = row_size
        self._left = 0

    def block_rows(self) -> int:
        """How many of the next rows make a block. It stops at the pool's end, so as not to wait for the next."""
        self._fill()
        return min(self._block_rows, self._left)

    def take(self, count: int) -> tuple[RowBuffer, NDArray[np.int64]]:
        parts, places = [], []
        while count:
            self._fill()
            start, size = len(self._pool.picks) - self._left, min(count, self._left)
            parts.append(self._rows.take(self._pool.picks[start : start + size]))
            places.append(self._pool.place + np.arange(start, start + size))
            count, self._left = count - size, self._left - size
        return RowBuffer.join(parts), np.concatenate(places)

    def _fill(self) -> None:
        if not self._left:
            self._pool, self._rows = next(self._pools)
            self._left = len(self._pool.picks)
            self._block_rows = BLOCK_BYTES // max(self._row_size(piece.shard) for piece in self._pool.pieces)


def _loaded(pools: Iterator[Pool], shards: ShardReader, executor: Executor) -> Iterator[tuple[Pool, RowBuffer]]:
    """Each pool with its rows. The next is read while one is in use."""
    cursors: dict[str, Cursor] = {}

    def read(piece: ShardRange, cursor: Cursor | None) -> tuple[list[RowBuffer], Cursor | None]:
        if cursor is None or cursor.start > piece.start:
            cursor = Cursor(shards, piece.shard)
        return cursor.read(piece.start, piece.stop), cursor if piece.stop < piece.shard.records else None

    def begin(pool: Pool) -> functools.partial[tuple[Pool, RowBuffer]]:
        held = [cursors.pop(piece.shard.path, None) for piece in pool.pieces]
        return functools.partial(finish, pool, executor.map(read, pool.pieces, held))

    def finish(pool: Pool, results: Iterator[tuple[list[RowBuffer], Cursor | None]]) -> tuple[Pool, RowBuffer]:
        parts = []
        for piece, (found, cursor) in zip(pool.pieces, results, strict=True):
            parts += found
            if cursor:
                cursors[piece.shard.path] = cursor
        for path in list(cursors)[:-_MOST_CURSORS]:
            del cursors[path]
        return pool, RowBuffer.join(parts)

    pending = (begin(pool) for pool in pools if len(pool.picks))
    current = next(pending, None)
    while current:
        loaded = current()
        current = next(pending, None)
        yield loaded


# Each worker's blocks of a reading, read by Python threads.

_BUCKET_READS = 16
_SMALL_SHARD_BYTES = 2**20


class BlockStream:
    def __init__(self, reading: Reading, decoder: RecordDecoder) -> None:
        self._reading = reading
        self.decoder = decoder
        self._cache = weakref.ref(RowCache())
        self._verified: set[str] = set()

    def cache(self) -> RowCache:
        """The rows of `cache=True`, which last as long as someone holds this.

        The stream itself must not: TensorFlow keeps the functions that feed a dataset until the process ends.
        """
        if (cache := self._cache()) is None:
            self._cache = weakref.ref(cache := RowCache())
        return cache

    def blocks(self, worker: int, iteration: int) -> Iterator[BatchBlock]:
        reading, options = self._reading, self._reading.options
        shards = ShardReader(
            reading.folder,
            reading.manifest.compression,
            self.decoder,
            options.verify,
            options.cache,
            self.cache(),
            self._verified,
        )
        return blocks(reading.schedule.epochs_of(worker, iteration), shards, reading.schedule.order, self._threads())

    def _threads(self) -> int:
        if reads := self._reading.options.parallel_reads:
            return reads
        if self._reading.folder.remote:
            return _BUCKET_READS
        # On small local shards, threads mostly wait for each other's hold on the interpreter.
        small = all(piece.shard.bytes < _SMALL_SHARD_BYTES for piece in self._reading.schedule.order.pieces)
        return 1 if small else min(usable_cores(), 4)


# A worker's batches as NumPy arrays, with no TensorFlow.

_Lists = tuple[NDArray[Any], NDArray[np.int64]]
"""The elements of some rows end to end, and where each row starts and the last one ends."""


class ArrayPipeline:
    def __init__(self, reading: Reading, worker: int) -> None:
        options, manifest = reading.options, reading.manifest
        self.format = BatchFormat(manifest.features, options.columns, options.label, options.lists, options.weight)
        self._stream = BlockStream(reading, decoder_for(manifest, self.format.features, caller_parses=False))
        self._cache = self._stream.cache()
        self._worker, self._counter = worker, reading.counter(worker)
        self._single_records = reading.schedule.division.batch_size is None

    def __iter__(self) -> Iterator[Any]:
        blocks, batches = self._stream.blocks(self._worker, self._counter.begin()), itertools.count(1)
        for block in blocks:
            for start in range(0, block.rows.count, block.batch_size):
                batch = self._arranged(block.rows.slice(start, start + block.batch_size))
                self._counter.given(next(batches))
                yield _first_row(batch) if self._single_records else batch

    def _arranged(self, rows: RowBuffer) -> Any:
        batch: dict[str, Any] = dict(rows.values)
        for name, offsets in rows.offsets.items():
            batch[name] = (batch[name], offsets) if name in self.format.lists else ragged_array(batch[name], offsets)
        return self.format.arranged(batch, _listed, lambda weights: weights.astype(np.float32))


def ragged_array(values: NDArray[Any], offsets: NDArray[np.int64]) -> NDArray[Any]:
    """An array of arrays, even if its rows are equally long."""
    rows = (values[start:stop] for start, stop in itertools.pairwise(offsets.tolist()))
    return np.fromiter(rows, object, len(offsets) - 1)


def _listed(lists: _Lists, form: ListForm, feature: Feature) -> NDArray[Any]:
    values, offsets = lists
    lengths = np.diff(offsets)
    if form == "multi_hot":
        hot = np.zeros((len(lengths), feature.vocabulary_size or 0), np.float32)
        hot[np.repeat(np.arange(len(lengths)), lengths)[values >= 0], values[values >= 0]] = 1
        return hot
    width = int(lengths.max()) if isinstance(form, str) else form
    if lengths.max() > width:
        places = np.arange(len(values))
        if feature.cut == "start":
            values = values[np.repeat(offsets[1:], lengths) - places <= width]
        else:
            values = values[places - np.repeat(offsets[:-1], lengths) < width]
    padded = np.full((len(lengths), width), padding(feature), values.dtype)
    padded[np.arange(width) < lengths[:, None]] = values
    return padded


def _first_row(batch: Any) -> Any:
    if isinstance(batch, tuple):
        return tuple(map(_first_row, batch))
    return {name: values[0] for name, values in batch.items()} if isinstance(batch, dict) else batch[0]
