"""One reading of a split: the rows that it selects, and each worker's blocks of them."""

from collections.abc import Iterator, Mapping

from shardline.errors import UsageError
from shardline.formats.manifest import Feature, Manifest
from shardline.reader.core.blocks import BatchBlock, blocks
from shardline.reader.core.cores import usable_cores
from shardline.reader.core.division import Division
from shardline.reader.core.folder import Folder
from shardline.reader.core.layouts import ParseExamples, decoder_for
from shardline.reader.core.options import ReadOptions, checked_int
from shardline.reader.core.order import Order, RowSize
from shardline.reader.core.schedule import Schedule
from shardline.reader.core.selection import ShardRange, select
from shardline.reader.core.shards import ShardReader

_BUCKET_READS = 16
_SMALL_SHARD_BYTES = 2**20


class BlockStream:
    """Decodes the given features of a split. A reading that cannot work is refused when this is made."""

    def __init__(
        self,
        folder: Folder,
        manifest: Manifest,
        split: str,
        division: Division,
        options: ReadOptions,
        features: Mapping[str, Feature],
        parse: ParseExamples,
    ) -> None:
        self._folder = folder
        self._options = options
        self.schedule = _schedule(folder, manifest, split, division, options)
        self.decoder = decoder_for(manifest, features, parse)
        self._shards = ShardReader(folder, manifest.compression, self.decoder, options.verify, options.cache)
        if not folder.remote:  # in a bucket this would be a request for each shard
            for piece in self.schedule.order.pieces:
                self._shards.check_size(piece.shard)

    def blocks(self, worker: int) -> Iterator[BatchBlock]:
        return blocks(self.schedule.epochs_of(worker), self._shards, self.schedule.order.row_size, self._threads())

    def _threads(self) -> int:
        if self._options.parallel_reads:
            return self._options.parallel_reads
        if self._folder.remote:
            return _BUCKET_READS
        # On small local shards, threads mostly wait for each other's hold on the interpreter.
        small = all(piece.shard.bytes < _SMALL_SHARD_BYTES for piece in self.schedule.order.pieces)
        return 1 if small else min(usable_cores(), 4)


def _schedule(folder: Folder, manifest: Manifest, split: str, division: Division, options: ReadOptions) -> Schedule:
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
    start = Schedule(f"{manifest.dataset}@{manifest.version}", split, order, division, options.epochs)
    return start.at(int(options.start_step)) if options.resume is None else start.resumed(options.resume)


def selected(folder: Folder, manifest: Manifest, split: str, options: ReadOptions) -> list[ShardRange]:
    since = None if options.since is None else folder.release(checked_int("since", options.since, 1))
    return select(manifest, split, options.partitions, since)
