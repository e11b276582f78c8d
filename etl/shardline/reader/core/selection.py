"""Which rows of a release are read: a split, some of its partitions, and a slice of those."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import filter as matching
from fractions import Fraction
from typing import NamedTuple

from shardline.errors import UsageError, suggest
from shardline.formats.manifest import Manifest, Shard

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
