"""Gives a release's files TFRecorder's names."""

import itertools
from collections.abc import Iterator
from itertools import islice

from zlib_ng import gzip_ng

from shardline.formats import tfrecord
from shardline.formats.manifest import Manifest, Split
from shardline.store import Store

_LEVEL = 5


def lay_out(store: Store, work: str, manifest: Manifest, num_shards: int, *, compressed: bool) -> None:
    """Moves a release's files out of the folder `work`. With `num_shards`, its shards must not be compressed."""
    suffix = tfrecord.SUFFIXES["gzip" if compressed else "none"]
    for name, split in manifest.splits.items():
        count = num_shards or len(split.shards)
        targets = [f"{name}-{index:05d}-of-{count:05d}{suffix}" for index in range(count)]
        if num_shards:
            _deal(store, work, split, targets, compressed)
        else:
            for shard, target in zip(split.shards, targets, strict=True):
                _move(store, f"{work}/{shard.path}", target)
    transform = f"{work}/{manifest.transform.path}/"
    for entry in [*store.walk(transform + "transform_fn"), *store.walk(transform + "transformed_metadata")]:
        _move(store, entry.path, entry.path.removeprefix(transform))


def _move(store: Store, source: str, target: str) -> None:
    with store.local(source) as file:
        store.put(target, file)


def _deal(store: Store, work: str, split: Split, targets: list[str], compressed: bool) -> None:
    """Copies the records, as they are, into files of equal numbers."""
    records = (record for shard in split.shards for record in _framed(store, f"{work}/{shard.path}"))
    with store.scratch() as scratch:
        for index, target in enumerate(targets):
            with gzip_ng.open(scratch / target, "wb", _LEVEL) if compressed else open(scratch / target, "wb") as file:
                file.writelines(islice(records, len(range(index, split.records, len(targets)))))
            store.put(target, scratch / target)


def _framed(store: Store, path: str) -> Iterator[bytes]:
    """Each record with its length and its two checksums."""
    with store.local(path) as local, local.open("rb") as file:
        for data, bounds in tfrecord.scan(iter(lambda: file.read(2**20), b"")):
            yield from (data[start:stop] for start, stop in itertools.pairwise(bounds))
