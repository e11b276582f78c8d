"""A unit of conversion, and its receipt. Free of TensorFlow, so that a plan can name them."""

from collections.abc import Iterator

from shardline.formats.digest import digest
from shardline.formats.manifest import Compression, Layout, Shard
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

    @property
    def id(self) -> str:
        output = [self.layout, self.compression, self.shard_size]
        return digest(self.partition, [part.fingerprint for part in self.parts], self.transform, output)

    @property
    def rows(self) -> int:
        return sum(sum(part.splits.values()) for part in self.parts)


class Receipt(Record):
    shards: ShardsBySplit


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
