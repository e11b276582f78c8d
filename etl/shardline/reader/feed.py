"""One call's reading of a split, ready to feed any of its workers."""

import os
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from shardline.errors import ShardlineError, UsageError
from shardline.manifest import Manifest
from shardline.reader.batching import Batch, as_numpy, batched
from shardline.reader.blocks import Block, blocks
from shardline.reader.folder import Folder
from shardline.reader.layouts import Examples, layout_for
from shardline.reader.options import Form, Options, whole
from shardline.reader.order import Order, RowSize
from shardline.reader.reading import Reading
from shardline.reader.selection import Piece, select
from shardline.reader.shards import Shards
from shardline.reader.steps import Division

_MARK = "_shardline_feed"
_BUCKET_READS = 16
_SMALL_SHARD_BYTES = 2**20


class Feed:
    def __init__(self, folder: Folder, manifest: Manifest, split: str, division: Division, options: Options) -> None:
        self.folder, self.manifest, self.options = folder, manifest, options
        self.form = Form(manifest.features, options.columns, options.label, options.lists, options.images)
        self.fault: ShardlineError | None = None
        """What last stopped a reading. TensorFlow passes on only its message."""
        pieces = selected(folder, manifest, split, options)
        if not pieces:
            since = "" if options.since is None else f" that changed since release {options.since}"
            raise UsageError(f"{split!r} of release {manifest.version} has no records{since}. Select more.")
        shuffle = split.partition("[")[0] == "train" if options.shuffle is None else bool(options.shuffle)
        order = Order(pieces, RowSize.of(manifest), shuffle, int(options.seed), int(options.buffer_bytes))
        if not division.steps(order.rows) or order.rows < division.workers:
            raise UsageError(
                f"{order.rows:,} records do not fill a batch of {division.batch_size or 1} for each of "
                f"{division.workers} workers. Use fewer workers, a smaller batch, or drop_remainder=False."
            )
        start = Reading(f"{manifest.dataset}@{manifest.version}", split, order, division, options.epochs)
        self.reading = start.at(int(options.start_step)) if options.resume is None else start.resumed(options.resume)
        layout = layout_for(manifest, self.form.features)
        self._shards = Shards(folder, manifest.compression, layout, options.verify, options.cache)
        if not folder.remote:  # in a bucket this would be a request for each shard
            for piece in pieces:
                self._shards.check_size(piece.shard)

    def dataset(self, worker: int) -> tf.data.Dataset:
        _, batch_size, drop_remainder = self.reading.division
        fixed = (batch_size or 1) if drop_remainder or batch_size is None else None
        parallel = min(_cores(), 8) if isinstance(self._shards.layout, Examples) or self.options.images else None
        held, seed = self._shards.layout.held, self.reading.order.seed
        dataset = batched(lambda: self._blocks(worker), held, fixed, seed, self._finish, parallel)
        if batch_size is None:
            dataset = dataset.unbatch()
        length = self.reading.length(worker)
        cardinality = tf.data.INFINITE_CARDINALITY if length is None else length
        settings = tf.data.Options()
        settings.deterministic = True
        policy = tf.data.experimental.AutoShardPolicy
        # Undivided, a strategy may split each batch among its workers. Divided, it must leave the records alone.
        settings.experimental_distribute.auto_shard_policy = (
            policy.OFF if self.reading.division.workers > 1 else policy.DATA
        )
        return dataset.apply(tf.data.experimental.assert_cardinality(cardinality)).prefetch(4).with_options(settings)

    def mark(self, source: Any) -> Any:
        setattr(source, _MARK, self)
        return source

    @staticmethod
    def of(source: Any) -> "Feed | None":
        return getattr(source, _MARK, None)

    def _finish(self, batch: Batch, key: tf.Tensor) -> Any:
        return self.form(self._shards.layout.features(batch), key)

    def _blocks(self, worker: int) -> Iterator[Block]:
        try:
            yield from blocks(self.reading.stints(worker), self._shards, self.reading.order.row_size, self._threads())
        except ShardlineError as error:
            self.fault = error
            raise

    def _threads(self) -> int:
        if self.options.parallel_reads or self.folder.remote:
            return self.options.parallel_reads or _BUCKET_READS
        # On small local shards, threads mostly wait for each other's hold on the interpreter.
        small = all(piece.shard.bytes < _SMALL_SHARD_BYTES for piece in self.reading.order.pieces)
        return 1 if small else min(_cores(), 4)


class Batches:
    """A dataset's batches as NumPy arrays. It can be iterated more than once."""

    def __init__(self, feed: Feed, worker: int) -> None:
        if "sparse" in feed.form.lists.values():
            raise UsageError("NumPy has no sparse arrays. Give lists='ragged', 'padded' or a length.")
        self._feed = feed
        self._dataset = feed.dataset(worker)

    def __len__(self) -> int:
        return len(self._dataset)

    def __iter__(self) -> Iterator[Any]:
        self._feed.fault = None
        try:
            for batch in self._dataset:
                yield tf.nest.map_structure(as_numpy, batch)
        except tf.errors.OpError:
            if self._feed.fault:
                raise self._feed.fault from None
            raise


def selected(folder: Folder, manifest: Manifest, split: str, options: Options) -> list[Piece]:
    since = None if options.since is None else folder.release(whole("since", options.since, 1))
    return select(manifest, split, options.partitions, since)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
