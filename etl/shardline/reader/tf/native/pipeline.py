"""A worker's blocks, from TensorFlow operations alone, so that the dataset can be serialised and its iterator saved."""

import itertools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from shardline.errors import UsageError
from shardline.reader.core.layouts import SerializedExamples
from shardline.reader.core.order import Order, bound
from shardline.reader.core.reading import Reading
from shardline.reader.core.schedule import WorkerEpoch
from shardline.reader.tf.batching import TensorBlock, do_not_convert, signed
from shardline.reader.tf.native.passes import NativePassCounter
from shardline.reader.tf.native.shards import (
    NativeShards,
    RangeTensors,
    RowTensors,
    SerializedTensors,
    as_block,
    indexes_of,
    rebatched,
    taken,
    tensor_decoder_for,
)
from shardline.reader.tf.pipeline import DatasetPipeline

# The native order of an epoch's rows, which TensorFlow computes as it reads.
# It is built like the default one. Shards are permuted and laid end to end, and each worker that starts the epoch gets
# an equal range, whose shards it deals into lanes. The lanes take turns to give a stretch each, and some rounds of that
# make a pool, which is permuted as a whole. So a place is found without reading, and only its pool is read.
# Saved positions rely on this order: it must never change.

_LANES = 16
# A lane reads two stretches ahead, so short ones save memory. They are rounded up to whole rows, so not too short.
_MOST_ROUNDS = 8
_LEAST_STRETCH = 8


class NativeOrder:
    def __init__(self, order: Order, shards: NativeShards, row_bytes: int, parallel_reads: int | None) -> None:
        self._order, self._shards = order, shards
        pool_rows = max(order.buffer_bytes // row_bytes, 1)
        self._lanes = min(_LANES, pool_rows)
        self._rounds = min(max(pool_rows // (_LANES * _LEAST_STRETCH), 1), _MOST_ROUNDS)
        self._round_rows = pool_rows // self._rounds
        self._parallel_reads = min(parallel_reads or _LANES, self._lanes)

    def spans(self, part: WorkerEpoch) -> list[tuple[int, int, int, int, int]]:
        """A worker's places as (start, stop), each followed by the bounds and the pass of the share that it lies in."""
        bounds = [bound(self._order.rows, len(part.passes), worker) for worker in range(len(part.passes) + 1)]
        return [
            (max(span.start, first), min(span.stop, last), first, last, number)
            for span in part.spans
            for (first, last), number in zip(itertools.pairwise(bounds), part.passes, strict=True)
            if max(span.start, first) < min(span.stop, last)
        ]

    @do_not_convert
    def rows(self, epoch: tf.Tensor, span: tf.Tensor) -> tf.data.Dataset:
        """The rows at one of those spans, in chunks of any size."""
        start, stop, first, last, number = tf.unstack(span, 5)
        ranges = self._shards.selected()
        if not self._order.shuffle:
            return self._shards.rows(ranges.cut(start, stop))
        key = tf.stack([tf.constant(signed(self._order.seed), tf.int64), epoch])
        seed = tf.raw_ops.StatelessRandomUniformFullInt(shape=tf.zeros([0], tf.int32), seed=key, dtype=tf.int64)
        share = ranges.take(_permutation(len(self._order.pieces), seed, -1)).cut(first, last)
        seed, pieces = seed + number, tf.size(share.shards)
        share = share.take(tf.where(number > 0, _permutation(pieces, seed, -1), tf.range(pieces)))

        @do_not_convert
        def permuted(place: tf.Tensor, size: tf.Tensor, pool: RowTensors) -> RowTensors:
            return taken(pool, _permutation(size, seed, place)[tf.maximum(start - place, 0) : stop - place])

        return self._pools(share, first, start, stop).map(permuted)

    def _pools(self, share: RangeTensors, first: tf.Tensor, start: tf.Tensor, stop: tf.Tensor) -> tf.data.Dataset:
        """The place, size and rows of each pool that holds some places of a share. That begins at `first`."""
        dealt = tf.range(tf.size(share.shards, tf.int64)) % self._lanes
        lane_rows = tf.math.unsorted_segment_sum(share.stops - share.starts, dealt, self._lanes)
        rounds = _ceil(tf.reduce_sum(lane_rows, 0), self._round_rows)
        stretches = _ceil(lane_rows, rounds)
        rounds_before = tf.expand_dims(tf.range(0, rounds, self._rounds, tf.int64), 1)
        # Where each pool starts and stops in each lane.
        starts, stops = (tf.minimum((rounds_before + more) * stretches, lane_rows) for more in (0, self._rounds))
        places, sizes = first + tf.reduce_sum(starts, 1), tf.reduce_sum(stops - starts, 1)
        wanted = indexes_of((places < stop) & (places + sizes > start))
        places, sizes, starts, stops = taken((places, sizes, starts, stops), wanted)

        @do_not_convert
        def lane(index: tf.Tensor, stretch: tf.Tensor, begin: tf.Tensor, end: tf.Tensor) -> tf.data.Dataset:
            ranges = share.take(indexes_of(dealt == index)).cut(begin, end)
            return rebatched(self._shards.rows(ranges), stretch).map(_copied)

        lanes = (tf.range(self._lanes, dtype=tf.int64), stretches, tf.reduce_min(starts, 0), tf.reduce_max(stops, 0))
        turns = tf.data.Dataset.from_tensor_slices(taken(lanes, indexes_of(stretches > 0))).interleave(
            lane, self._lanes, num_parallel_calls=self._parallel_reads, deterministic=True
        )
        return tf.data.Dataset.zip(*map(tf.data.Dataset.from_tensor_slices, (places, sizes)), rebatched(turns, sizes))


@do_not_convert
def _copied(*rows: tf.Tensor) -> RowTensors:
    """A stretch may be a slice, which `rebatched` must not be given."""
    return taken(rows, tf.range(tf.shape(rows[0])[0]))


def _permutation(size: Any, seed: tf.Tensor, place: Any) -> tf.Tensor:
    key = tf.stack([seed, tf.convert_to_tensor(place, tf.int64)])
    return tf.random.experimental.stateless_shuffle(tf.range(size), key, alg="philox")


def _ceil(dividend: tf.Tensor, divisor: Any) -> tf.Tensor:
    return -(-dividend // divisor)


_BLOCK_BYTES = 4 * 2**20
_ENDLESS = 2**62


class NativePipeline(DatasetPipeline):
    def __init__(self, reading: Reading) -> None:
        _refuse_what_needs_python(reading)
        super().__init__(reading)
        self.held = self.format.features
        order = reading.schedule.order
        self._row_bytes = max(sum(piece.rows * order.row_size(piece.shard) for piece in order.pieces) // order.rows, 1)
        decoder = tensor_decoder_for(reading.manifest, self.held, self._row_bytes)
        if isinstance(decoder, SerializedTensors):
            self.held, self.is_serialized = SerializedExamples().held, True
        self._order = NativeOrder(
            order, NativeShards(reading, decoder), self._row_bytes, reading.options.parallel_reads
        )

    def blocks(self, worker: int) -> tf.data.Dataset:
        schedule = self.reading.schedule
        parts = [schedule.epoch_of(worker, epoch) for epoch in (schedule.epoch, schedule.epoch + 1)]
        spans = _padded([self._order.spans(part) for part in parts], 5)
        runs = _padded([self._runs(part) for part in parts], 3)

        @do_not_convert
        def of_epoch(index: tf.Tensor) -> tf.data.Dataset:
            """`index` counts from the starting point's epoch or pass."""
            is_later = tf.minimum(index, 1)
            own_spans, own_runs, draw = taken(tuple(map(tf.constant, (spans, runs, draws))), is_later)
            if not schedule.in_passes:
                return self._epoch(schedule.epoch + index, schedule.epoch + index, own_spans, own_runs)
            more = (index - is_later) * int(schedule.order.shuffle)
            own_spans += more * tf.constant([0, 0, 0, 0, 1], tf.int64)
            return self._epoch(tf.constant(0, tf.int64), draw + more, own_spans, own_runs)

        draws = np.array([part.draw for part in parts], np.int64)
        indexes = tf.data.Dataset.range((schedule.epochs or _ENDLESS) - schedule.epoch)
        if schedule.in_passes:
            counter = self._counter(worker)
            indexes = tf.data.Dataset.range(1).map(do_not_convert(lambda _: counter.begin_in_graph()))
            indexes = indexes if parts[0].steps else indexes.filter(do_not_convert(lambda index: index > 0))
        blocks = indexes.flat_map(of_epoch)
        # A pool's worth is made ahead, which lasts while the next is read.
        return blocks.prefetch(max(schedule.order.buffer_bytes // _BLOCK_BYTES if schedule.order.shuffle else 0, 2))

    def given(self, worker: int, batches: tf.Tensor) -> tf.Tensor:
        return self._counter(worker).given_in_graph(batches)

    def _counter(self, worker: int) -> NativePassCounter:
        return cast(NativePassCounter, self.reading.counter(worker, NativePassCounter))

    def _runs(self, part: WorkerEpoch) -> list[tuple[int, int, int]]:
        """Runs of equal blocks, as (batch size, batches in each, how many)."""
        runs = []
        for size, number in part.batches:
            each = max(_BLOCK_BYTES // (size * self._row_bytes), 1)
            runs += [(size, each, number // each), (size, number % each, int(number % each > 0))]
        return runs

    def _epoch(self, epoch: tf.Tensor, draw: tf.Tensor, spans: tf.Tensor, runs: tf.Tensor) -> tf.data.Dataset:
        starts, stops, *_ = tf.unstack(spans, axis=1)
        if spans.shape[0] == 1:
            rows = self._order.rows(epoch, tf.squeeze(spans, 0))
        else:  # after a change in the number of workers
            filled = tf.data.Dataset.from_tensor_slices(tf.gather(spans, indexes_of(starts < stops)))
            rows = filled.flat_map(lambda span: self._order.rows(epoch, span))
        sizes, numbers, counts = tf.unstack(runs, axis=1)
        sizes, numbers = taken((sizes, numbers), _run_of(tf.cumsum(counts), tf.range(tf.reduce_sum(counts, 0))))
        ends = tf.cumsum(stops - starts)
        shifts = stops - ends

        @do_not_convert
        def keyed(block: tuple[tf.Tensor, ...], rows: RowTensors) -> TensorBlock:
            before, size, number = block
            firsts = before + tf.range(number) * size
            # A row's place is its index among the worker's rows, shifted to the span that holds it.
            places = firsts + tf.gather(shifts, _run_of(ends, firsts))
            seed = tf.constant(signed(self.reading.schedule.order.seed), tf.int64)
            keys = tf.stack([tf.fill([number], seed), tf.fill([number], draw), places], axis=1)
            return as_block(keys, rows, self.held)

        blocks = tf.data.Dataset.from_tensor_slices((tf.cumsum(sizes * numbers, exclusive=True), sizes, numbers))
        return tf.data.Dataset.zip(blocks, rebatched(rows, sizes * numbers)).map(keyed)


def _padded(tables: Sequence[Sequence[tuple[int, ...]]], width: int) -> NDArray[np.int64]:
    """Tables as one array, with rows of zeros after the shorter."""
    length = max(map(len, tables))
    return np.array([[*table, *[(0,) * width] * (length - len(table))] for table in tables], np.int64)


def _run_of(ends: tf.Tensor, indexes: tf.Tensor) -> tf.Tensor:
    """Which of some runs, that end there, holds each index."""
    found = tf.raw_ops.UpperBound(sorted_inputs=tf.expand_dims(ends, 0), values=tf.expand_dims(indexes, 0))
    return tf.squeeze(found, 0)


def _refuse_what_needs_python(reading: Reading) -> None:
    if reading.options.cache:
        raise UsageError("`cache` does not work with native=True. Leave out one of them, or copy the folder to a disk.")
    if reading.options.verify:
        raise UsageError(
            "`verify` does not work with native=True, since TensorFlow has no SHA-256. Leave out one of them. "
            "Each record's checksum is still checked, and `shardline verify` checks the hashes."
        )
    scheme = reading.folder.url.partition("://")[0]
    if reading.folder.remote and scheme not in tf.io.gfile.get_registered_schemes():
        raise UsageError(
            f"With native=True TensorFlow opens the shards itself, and this one cannot open {scheme}://. Leave out "
            "`native`, or copy the dataset's folder to a disk."
        )
