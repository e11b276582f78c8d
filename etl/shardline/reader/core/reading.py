"""One call's reading of a split, whichever pipeline carries it out."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

from shardline.errors import UsageError
from shardline.formats.manifest import Manifest
from shardline.reader.core.folder import Folder
from shardline.reader.core.options import ReadOptions, checked_int
from shardline.reader.core.order import Division, Order, RowSize, ShardRange, select
from shardline.reader.core.passes import PassCounter
from shardline.reader.core.schedule import Schedule
from shardline.reader.core.shards import check_sizes

_MARK = "_shardline_reading"

Marked = TypeVar("Marked")


@dataclass(frozen=True)
class Reading:
    folder: Folder
    manifest: Manifest
    options: ReadOptions
    schedule: Schedule
    counters: dict[int, PassCounter] = field(default_factory=dict)
    """Those of the workers that this process reads for."""

    @classmethod
    def planned(
        cls, folder: Folder, manifest: Manifest, split: str, division: Division, options: ReadOptions
    ) -> "Reading":
        """Refuses a reading that cannot work."""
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
        release = f"{manifest.dataset}@{manifest.version}"
        start = Schedule(release, split, order, division, options.epochs, bool(options.native), options.in_passes)
        schedule = start.at(int(options.start_step)) if options.resume is None else start.resumed(options.resume)
        check_sizes(folder, (piece.shard for piece in pieces))
        return cls(folder, manifest, options, schedule)

    def counter(self, worker: int, kind: type[PassCounter] = PassCounter) -> PassCounter:
        if worker not in self.counters:
            self.counters[worker] = kind(self.schedule, worker)
        return self.counters[worker]

    def length(self, worker: int) -> int | None:
        """How many batches the worker's next iteration has. None is endless."""
        return self.schedule.length(worker, self.counter(worker).counted)

    def position(self, step: int) -> dict[str, Any]:
        return self.schedule.position(step, max((counter.latest for counter in self.counters.values()), default=0))

    def mark(self, given: Marked) -> Marked:
        """Ties what the user gets to this reading, so that `of` finds it again."""
        setattr(given, _MARK, self)
        return given

    @staticmethod
    def of(source: Any) -> "Reading | None":
        return getattr(source, _MARK, None)


def selected(folder: Folder, manifest: Manifest, split: str, options: ReadOptions) -> list[ShardRange]:
    since = None if options.since is None else folder.release(checked_int("since", options.since, 1))
    return select(manifest, split, options.partitions, since)
