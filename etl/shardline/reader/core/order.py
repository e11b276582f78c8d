"""Which rows of a release are read, in which order, and by which worker. It all follows from the manifest."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import filter as matching
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardline.errors import UsageError, suggest
from shardline.formats.manifest import Manifest, Shard

# How an epoch is divided among workers and steps. It is arithmetic on places: a row's index in the epoch's order.


class Division(NamedTuple):
    workers: int
    batch_size: int | None
    drop_remainder: bool

    def steps(self, rows: int) -> int:
        per_step = self.workers * (self.batch_size or 1)
        steps = rows // per_step if self.drop_remainder else -(-rows // per_step)
        if self.batch_size and rows < steps * self.workers:
            raise UsageError(
                f"{rows:,} records cannot give each of {self.workers} workers {steps:,} batches with none empty. "
                "Use another number of workers or batch size, or pass drop_remainder=True."
            )
        return steps

    def taken(self, share: int, steps: int, step: int) -> int:
        """How many rows of its share a worker has had before `step` of `steps`."""
        if self.batch_size is None:
            return min(step, share)
        if self.drop_remainder:
            return step * self.batch_size
        # One row is held back for each later step, so that no batch is empty.
        return min(step * self.batch_size, share - (steps - step))


class StepsTaken(NamedTuple):
    """Steps taken under one division. An epoch has several if it was resumed under another."""

    division: Division
    steps: int


def bound(rows: int, workers: int, worker: int) -> int:
    """Where a worker's share starts."""
    return rows * worker // workers


def count(spans: Sequence[range]) -> int:
    return sum(map(len, spans))


def part_of(spans: Sequence[range], start: int, stop: int) -> list[range]:
    found = []
    for span in spans:
        if part := span[max(start, 0) : max(stop, 0)]:
            found.append(part)
        start, stop = start - len(span), stop - len(span)
    return found


def share_of(spans: Sequence[range], workers: int, worker: int) -> list[range]:
    rows = count(spans)
    return part_of(spans, bound(rows, workers, worker), bound(rows, workers, worker + 1))


def unread(rows: int, taken: Sequence[StepsTaken]) -> list[range]:
    """The places of an epoch that no worker has had yet."""
    spans = [range(rows)]
    for division, step in taken:
        steps = division.steps(count(spans))
        shares = [share_of(spans, division.workers, worker) for worker in range(division.workers)]
        spans = [
            span for share in shares for span in part_of(share, division.taken(count(share), steps, step), count(share))
        ]
    return spans


# Which rows of a release are read: a split, some of its partitions, and a slice of those.

_BOUND = r"\s*(-?\d+(?:\.\d+)?%|-?\d+)?\s*"
_SPLIT = re.compile(rf"(\w+)(?:\[{_BOUND}:{_BOUND}\])?")


class ShardRange(NamedTuple):
    """The rows of a shard from `start` up to `stop`."""

    shard: Shard
    start: int
    stop: int

    @property
    def rows(self) -> int:
        return self.stop - self.start


def cut(pieces: Iterable[ShardRange], start: int, stop: int) -> list[ShardRange]:
    """A range of the rows of pieces laid end to end."""
    found = []
    for shard, first, last in pieces:
        if stop <= 0:
            break
        if max(start, 0) < min(stop, last - first):
            found.append(ShardRange(shard, first + max(start, 0), min(first + stop, last)))
        start, stop = start - (last - first), stop - (last - first)
    return found


def select(
    manifest: Manifest, split: str, partitions: str | Sequence[str] | None, since: Manifest | None
) -> list[ShardRange]:
    if not isinstance(split, str) or (parsed := _SPLIT.fullmatch(split)) is None:
        raise UsageError(f"{split!r} is not a split. Write it like 'train', 'train[:10%]' or 'train[100:200]'.")
    name, start, stop = parsed.groups()
    if name not in manifest.splits:
        raise UsageError(f"Release {manifest.version} has no split {name!r}. {suggest(name, manifest.splits)}")
    wanted = set(manifest.partitions) if partitions is None else _named(manifest, partitions)
    if since is not None:
        before = {key: partition.fingerprint for key, partition in since.partitions.items()}
        wanted = {key for key in wanted if before.get(key) != manifest.partitions[key].fingerprint}
    shards = manifest.splits[name].shards
    if partitions is not None or since is not None:
        shards = [shard for shard in shards if shard.partitions[0] in wanted]
    rows = sum(shard.records for shard in shards)
    pieces = (ShardRange(shard, 0, shard.records) for shard in shards)
    return cut(pieces, _row(start or "0", rows, split), _row(stop or "100%", rows, split))


def _named(manifest: Manifest, patterns: str | Sequence[str]) -> set[str]:
    names: set[str] = set()
    for pattern in map(str, [patterns] if isinstance(patterns, str) else patterns):
        if not (found := [pattern] if pattern in manifest.partitions else matching(manifest.partitions, pattern)):
            hint = suggest(pattern, manifest.partitions)
            raise UsageError(f"Release {manifest.version} has no partition {pattern!r}. {hint}")
        names.update(found)
    return names


def _row(bound: str, rows: int, split: str) -> int:
    if not bound.endswith("%"):
        return int(bound) + (rows if int(bound) < 0 else 0)
    if abs(share := Fraction(bound[:-1]) / 100) > 1:
        raise UsageError(f"{split!r} goes past 100%. Give a smaller share.")
    return int(rows * (1 + share if share < 0 else share))


# The order of an epoch's rows, from the manifest's counts alone.
# Shards are permuted and laid end to end, and each worker that starts the epoch gets an equal range. It deals its
# shards into lanes, and reads pools: each takes the next stretch of every lane, and is permuted as a whole. So shards
# far larger than a pool still mix, each is read once and front to back, and any place is found without reading.
# A later pass permutes the pieces of each range again, and its pools, so no row changes its worker.
# Saved positions rely on this order: it must never change.

_LANES = 16
_UNSHUFFLED_POOL_BYTES = 16 * 2**20
_EXPANSION = 3  # assumed of compressed text and lists, whose size the manifest does not give


class Pool(NamedTuple):
    """Rows that are in memory together."""

    pieces: list[ShardRange]
    picks: NDArray[np.int64]
    """Which of the pieces' rows are delivered, in order."""
    place: int
    """Position in the epoch of this pool's first delivered row."""


@dataclass(frozen=True)
class RowSize:
    """Estimates the memory that a row takes."""

    fixed: int
    expansion: int

    @classmethod
    def of(cls, manifest: Manifest) -> "RowSize":
        features = manifest.features
        fixed = sum(f.size * (4 if f.dtype == "float32" else 8) for f in features.values())
        if manifest.layout == "examples":
            fixed += 48 + sum(len(name) + 8 for name in features)
        varies = any(feature.ragged or feature.dtype == "string" for feature in features.values())
        deflated = manifest.compression != "none" and not any(f.is_encoded_file for f in features.values())
        if not varies:
            return cls(fixed, 0)
        return cls(fixed, _EXPANSION if deflated else 1)

    def __call__(self, shard: Shard) -> int:
        return self.fixed + self.expansion * shard.bytes // shard.records


@dataclass(frozen=True)
class Order:
    pieces: list[ShardRange]
    row_size: RowSize
    shuffle: bool
    seed: int
    buffer_bytes: int

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)

    def pools(self, epoch: int, passes: Sequence[int], span: range) -> Iterator[Pool]:
        """The pools that hold a span of places. `passes` has a number for each worker that started the epoch."""
        rows, pieces = self.rows, self.pieces
        if not self.shuffle:
            place, size = span.start, min(self.buffer_bytes, _UNSHUFFLED_POOL_BYTES)
            lane = _Lane(cut(pieces, span.start, span.stop), self.row_size)
            pools = -(-lane.bytes // size)
            for index in range(pools):
                found = lane.stretch(index, pools)
                picks = np.arange(sum(piece.rows for piece in found))
                yield Pool(found, picks, place)
                place += len(picks)
            return
        pieces = [pieces[index] for index in self._permutation(len(pieces), epoch)]
        for worker, number in enumerate(passes):
            start, stop = bound(rows, len(passes), worker), bound(rows, len(passes), worker + 1)
            if max(start, span.start) < min(stop, span.stop):
                share, keys = cut(pieces, start, stop), (epoch, number) if number else (epoch,)
                if number:
                    share = [share[index] for index in self._permutation(len(share), *keys, -1)]
                yield from self._mixed(share, start, keys, span)

    def _mixed(self, pieces: list[ShardRange], place: int, keys: tuple[int, ...], span: range) -> Iterator[Pool]:
        lanes = [_Lane(pieces[index::_LANES], self.row_size) for index in range(min(_LANES, len(pieces)))]
        pools = -(-sum(lane.bytes for lane in lanes) // self.buffer_bytes)
        sizes = np.diff(np.sum([lane.rows_before(np.arange(pools + 1), pools) for lane in lanes], axis=0))
        for index, size in enumerate(sizes.tolist()):
            if wanted := range(max(place, span.start), min(place + size, span.stop)):
                picks = self._permutation(size, *keys, place)[wanted.start - place : wanted.stop - place]
                yield Pool([piece for lane in lanes for piece in lane.stretch(index, pools)], picks, wanted.start)
            place += size

    def _permutation(self, size: int, *keys: int) -> NDArray[np.int64]:
        words = [word for key in (self.seed, *keys) for word in divmod(key % 2**64, 2**32)]
        # Unlike NumPy's newer generators, RandomState gives the same numbers in every version.
        return np.random.RandomState(words).permutation(size)


class _Lane:
    """Pieces that are read one after the other, in stretches of equal bytes."""

    def __init__(self, pieces: Sequence[ShardRange], row_size: RowSize) -> None:
        self._pieces = pieces
        rows = np.array([piece.rows for piece in pieces], np.int64)
        self._sizes = np.array([*(row_size(piece.shard) for piece in pieces), 1], np.int64)
        self._rows = np.append(0, np.cumsum(rows))
        self._bytes = np.append(0, np.cumsum(rows * self._sizes[:-1]))
        self.bytes = int(self._bytes[-1])

    def rows_before(self, stretches: NDArray[np.int64], total: int) -> NDArray[np.int64]:
        whole, rest = divmod(self.bytes, total)
        offsets = stretches * whole + stretches * rest // total
        index = np.searchsorted(self._bytes, offsets, "right") - 1
        return self._rows[index] + (offsets - self._bytes[index]) // self._sizes[index]

    def stretch(self, index: int, total: int) -> list[ShardRange]:
        start, stop = self.rows_before(np.array([index, index + 1]), total).tolist()
        first, last = (np.searchsorted(self._rows, [start, stop], "right") - 1).tolist()
        skipped = int(self._rows[first])
        return cut(self._pieces[first : last + 1], start - skipped, stop - skipped)
