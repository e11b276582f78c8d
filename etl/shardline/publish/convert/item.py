"""A unit of conversion, and its receipt. Free of TensorFlow, so that a plan can name them."""

from collections.abc import Iterator

from shardline.formats.digest import digest
from shardline.formats.manifest import SPLITS, Compression, Layout, Manifest, Shard
from shardline.spec.dataset import Output
from shardline.store.records import Part, Record, Staging

CONVERT = "shardline.publish.convert.worker:convert"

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
    """Its shards from another transform or a lost file. One that comes to the same bytes keeps that path."""
    vocabulary_sizes: dict[str, int] = {}
    """Those of a shard that is rebuilt as it was written."""
    among: list[str] = []
    """The fingerprints of all its job's parts, if they have so few rows that the graph loads only their tokens."""

    @property
    def id(self) -> str:
        return self.id_under(self.transform)

    def id_under(self, transform: str) -> str:
        output = [self.layout, self.compression, self.shard_size]
        return digest(self.partition, [part.fingerprint for part in self.parts], transform, output)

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


def items_of(staging: Staging, transform_id: str, output: Output) -> Iterator[WorkItem]:
    """Groups a partition's parts into items. Their number is a power of two, which a few changed rows seldom move."""
    parts, step = staging.parts, 1
    mean = sum(part.bytes for part in parts) / max(len(parts), 1)
    while step < len(parts) and 2 * step * mean <= max(output.shard_size, _LEAST_BYTES):
        step *= 2
    for start in range(0, len(parts), step):
        yield WorkItem(
            partition=staging.partition,
            parts=parts[start : start + step],
            transform=transform_id,
            layout=output.layout,
            compression=output.compression,
            shard_size=int(output.shard_size),
        )
