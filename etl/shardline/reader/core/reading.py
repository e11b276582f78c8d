"""One call's reading of a split, whichever pipeline carries it out."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

from shardline.errors import UsageError
from shardline.formats.manifest import Manifest
from shardline.formats.meanings import changed_meanings, redefined_between
from shardline.formats.transform import keeps_ids
from shardline.reader.core.folder import Folder, fitted_transform, read_vocabulary
from shardline.reader.core.options import BatchFormat, ReadOptions, checked_int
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
    if since and (changed := _changed_features(folder, since, manifest, options)):
        raise UsageError(
            f"A value or id has another meaning in release {manifest.version} than in release {since.version}, so a "
            f"model of that one cannot go on with these rows: {', '.join(changed[:8])}. Train anew without `since`, "
            "or leave those features out of `columns`."
        )
    return select(manifest, split, options.partitions, since)


def _changed_features(folder: Folder, old: Manifest, new: Manifest, options: ReadOptions) -> list[str]:
    """Those among the features that are read, each with its reason. Ids that are only added change no meaning."""
    changed = dict.fromkeys(redefined_between(old, new), "the spec is edited")
    if old.transform.id != new.transform.id:
        before, after = fitted_transform(folder, old), fitted_transform(folder, new).recipe
        changed = changed_meanings(before, after) | changed
        for name, vocabulary in before.recipe.numbered.items():
            if after.numbered.get(name, vocabulary) != vocabulary:
                ids = read_vocabulary(folder, old, name), read_vocabulary(folder, new, name)
                changed |= {} if keeps_ids(*ids) else {name: "the tokens are numbered anew"}
    read = BatchFormat(new.features, options.columns, options.label, "ragged", options.weight).features
    return [f"{name} ({why})" for name, why in changed.items() if name in read and name in old.features]
