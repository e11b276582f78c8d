"""A unit of conversion, and its receipt. Free of TensorFlow, so that a plan can name them."""

from typing import Any

from shardline.formats.digest import digest
from shardline.formats.manifest import SPLITS, Compression, Layout, Manifest, Shard
from shardline.spec.dataset import Output
from shardline.store.records import Part, Record, Staging

CONVERT_ITEM = "shardline.publish.convert.worker:convert"

# An item takes this many staged bytes at least, so that small shards are filled to their size.
_LEAST_BYTES = 32 * 2**20


ShardsBySplit = dict[str, list[Shard]]


class WorkItem(Record):
    """Some parts of one partition, through one transform."""

    partition: str
    parts: list[Part]
    transform: str
    layout: Layout
    compression: Compression
    shard_size: int
    reused: list[str] = []
    """The splits that are not to be written."""
    earlier: ShardsBySplit = {}
    """The shards that it replaces, where they may come to the same bytes. One that does keeps its path."""
    vocabulary_sizes: dict[str, int] = {}
    """Those of a shard that is rebuilt as it was written."""
    among: list[str] = []
    """The fingerprints of its own and some other items' parts, if the graph is to load only their tokens."""

    @classmethod
    def of(cls, partition: str, parts: list[Part], transform: str, output: Output, **more: Any) -> "WorkItem":
        return cls(partition=partition, parts=parts, transform=transform, **output.model_dump(), **more)

    @property
    def id(self) -> str:
        return item_id(self.partition, self.parts, self.transform, self)

    @property
    def job_id(self) -> str:
        """Names its receipt, which must not pass for that of other splits."""
        return digest(self.id, self.reused) if self.reused else self.id

    @property
    def splits(self) -> list[str]:
        """Those that it writes."""
        held = {split for part in self.parts for split in part.splits}
        return [split for split in SPLITS if split in held and split not in self.reused]

    @property
    def rows(self) -> int:
        return sum(sum(part.splits.values()) for part in self.parts)


class Receipt(Record):
    shards: ShardsBySplit


def shards_by_item(release: Manifest) -> dict[str, ShardsBySplit]:
    found: dict[str, ShardsBySplit] = {}
    for name, split in release.splits.items():
        for shard in split.shards:
            found.setdefault(shard.item or "", {}).setdefault(name, []).append(shard)
    return found


def item_id(partition: str, parts: list[Part], transform: str, output: Output | WorkItem) -> str:
    form = [output.layout, output.compression, int(output.shard_size)]
    return digest(partition, [part.fingerprint for part in parts], transform, form)


def grouped(parts: list[Part], output: Output) -> list[list[Part]]:
    """A partition's parts by item. Their number is a power of two, which a few changed rows seldom move."""
    parts = [part for part in parts if part.splits]
    step, mean = 1, sum(part.bytes for part in parts) / max(len(parts), 1)
    while step < len(parts) and 2 * step * mean <= max(output.shard_size, _LEAST_BYTES):
        step *= 2
    return [parts[start : start + step] for start in range(0, len(parts), step)]


def items_of(staging: Staging, transform: str, output: Output) -> list[WorkItem]:
    return [WorkItem.of(staging.partition, parts, transform, output) for parts in grouped(staging.parts, output)]
