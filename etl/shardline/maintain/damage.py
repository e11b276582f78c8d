"""Checks a release's files against its manifest, and rebuilds the damaged ones."""

import hashlib
import zipfile
import zlib
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import BinaryIO

from shardline.columns.lookup_tables import lookup_table
from shardline.dataset.dataset import Dataset
from shardline.dataset.lookups import released_drops
from shardline.dataset.releases import mark_announced
from shardline.errors import DataError, UsageError
from shardline.formats import paths
from shardline.formats.manifest import Manifest, Shard
from shardline.formats.tfrecord import PackedRecord
from shardline.publish.convert.item import Receipt, ShardsBySplit, WorkItem, items_of, shards_by_item
from shardline.publish.fit.archive import unpack
from shardline.publish.steps import release_time, splits_of
from shardline.reader.core.records import records_in
from shardline.runtime import heavy_imports
from shardline.spec.dataset import Output
from shardline.spec.load import restore_spec
from shardline.store import Store

# Checks a release's files against its manifest. A check returns what is wrong, in words that follow the path.

Damage = dict[str, str]
"""What is wrong with each damaged file, by its path."""


@dataclass(frozen=True)
class DeepFindings:
    sampled: int = 0
    damage: Damage = field(default_factory=dict)
    derived: list[str] = field(default_factory=list)
    """The columns that were derived or looked up from source columns."""
    skewed: dict[str, str] = field(default_factory=dict)
    """Those of them that serving gets wrong, each with a partition that shows it."""
    notes: list[str] = field(default_factory=list)


def count_damage(manifest: Manifest) -> Damage:
    splits, counts = manifest.splits.values(), [partition.rows for partition in manifest.partitions.values()]
    adds_up = (
        all(split.records == sum(shard.records for shard in split.shards) for split in splits)
        and all(rows.read == rows.written + rows.quarantined + rows.filtered + rows.duplicate for rows in counts)
        and manifest.rows.written == sum(split.records for split in splits)
    )
    return {} if adds_up else {paths.manifest(manifest.version): "has counts that do not add up"}


def transform_damage(store: Store, manifest: Manifest) -> Damage:
    archive = paths.transform_archive(manifest.transform.id)
    try:
        with store.open(archive) as file, zipfile.ZipFile(file) as files:
            expected = {f"{manifest.transform.path}/{i.filename}": i.CRC for i in files.infolist() if not i.is_dir()}
            if files.testzip():
                return {archive: "is damaged"}
    except DataError:
        return {archive: "is missing"}
    except (zipfile.BadZipFile, zlib.error):
        return {archive: "is damaged"}
    damage = {path: "is missing" for path in expected if not store.exists(path)}
    changed = (path for path, crc in expected.items() if path not in damage and zlib.crc32(store.read(path)) != crc)
    return damage | dict.fromkeys(changed, "has changed")


def table_damage(store: Store, manifest: Manifest) -> Damage:
    """Checks the tables of the lookups with `embed`."""
    damage = {}
    for lookup in (manifest.lookups or {}).values():
        if lookup.table and not store.exists(lookup.table):
            damage[lookup.table] = "is missing"
        elif lookup.table and hashlib.sha256(store.read(lookup.table)).hexdigest() != lookup.sha256:
            damage[lookup.table] = "does not have the hash that the manifest gives"
    return damage


def shard_damage(store: Store, manifest: Manifest, shard: Shard) -> str | None:
    try:
        with store.local(shard.path) as path, path.open("rb") as file:
            if (size := path.stat().st_size) != shard.bytes:
                return f"has {size:,} bytes, not {shard.bytes:,}"
            if hashlib.file_digest(file, "sha256").hexdigest() != shard.sha256:
                return "does not have the hash that the manifest gives"
            file.seek(0)
            rows = _count_rows(file, manifest)
    except DataError:
        return "is missing"
    return f"holds {rows:,} rows, not {shard.records:,}" if rows != shard.records else None


def _count_rows(file: BinaryIO, manifest: Manifest) -> int:
    rows = 0
    for records in records_in(iter(lambda: file.read(2**20), b""), manifest.compression):
        if manifest.layout == "packed":
            rows += sum(PackedRecord(records.data, *span).rows for span in records.spans())
        else:
            rows += len(records.starts)
    return rows


# Rebuilds a release's damaged files.


def items_of_release(dataset: Dataset, manifest: Manifest) -> dict[str, WorkItem]:
    """The work items that made a release's shards, by id."""
    output = Output(**dataset.catalog.history.spec_of(manifest).get("output", {}))
    items = (
        item for staging in dataset.stagings(manifest) for item in items_of(staging, manifest.transform.id, output)
    )
    return {item.id: item for item in items}


def _rebuilt_table(dataset: Dataset, manifest: Manifest, lookup: str) -> bytes | None:
    from shardline.lookups.embedded import embedded_table  # Arrow, which a plain check does without

    if not (described := dataset.catalog.history.spec_of(manifest)):
        return None
    try:
        return embedded_table(
            dataset.store, lookup_table(restore_spec(described), lookup), released_drops(dataset, manifest)[lookup]
        )
    except UsageError:  # such as a denied bucket
        raise
    except (DataError, ValueError):  # Arrow raises the latter for a damaged file
        return None


def repair_release(dataset: Dataset, manifest: Manifest, damage: Damage) -> tuple[Manifest, Damage]:
    """Repairs what it can. Returns the release that has the repaired files, and the damage that is left in it."""
    store, left = dataset.store, dict(damage)
    archive = paths.transform_archive(manifest.transform.id)
    if archive in damage:
        return manifest, left
    if files := [path for path in damage if path.startswith(manifest.transform.path)]:
        unpack(store, manifest.transform.id)
        left = {path: finding for path, finding in left.items() if path not in files}
    for name, lookup in (manifest.lookups or {}).items():
        if lookup.table and lookup.table in damage:
            if (content := _rebuilt_table(dataset, manifest, name)) and sha256(content).hexdigest() == lookup.sha256:
                store.write(lookup.table, content)
                del left[lookup.table]
            else:
                left[lookup.table] += ", and cannot be rebuilt from the lookup's stored rows"
    items, made = items_of_release(dataset, manifest), shards_by_item(manifest)
    superseded = []
    for item_id, by_split in made.items():
        for split, shards in by_split.items():
            if not (damaged := [shard for shard in shards if shard.path in damage]):
                continue
            rebuilt = _rebuilt_shards(store, items.get(item_id), split, shards)
            for shard in damaged:
                if not shard_damage(store, manifest, shard):
                    del left[shard.path]
                elif rebuilt:
                    by_split[split] = rebuilt
                    superseded.append(shard.path)
                else:
                    left[shard.path] += ", and cannot be rebuilt: its staged rows are lost too"
    if superseded and (successor := _republish(dataset, manifest, made.values())):
        return successor, {path: finding for path, finding in left.items() if path not in superseded}
    cause = ", and cannot be rebuilt: its records now give other bytes, which only the newest release can take"
    return manifest, left | {path: left[path] + cause for path in superseded}


def _rebuilt_shards(store: Store, item: WorkItem | None, split: str, shards: list[Shard]) -> list[Shard]:
    """Converts one split of an item as it was written. Only the same bytes can take a shard's path."""
    if item is None:
        return []
    with heavy_imports():
        from shardline.publish.convert.worker import convert

    others, sizes = [other for other in item.splits if other != split], shards[0].vocabulary_sizes
    as_written = item.model_copy(update={"reused": others, "earlier": {split: shards}, "vocabulary_sizes": sizes or {}})
    try:
        receipt = Receipt.model_validate_json(convert(store, as_written.model_dump_json()))
    except DataError:
        return []
    return [replace(shard, vocabulary_sizes=sizes) for shard in receipt.shards[split]]


def _republish(dataset: Dataset, manifest: Manifest, items: Collection[ShardsBySplit]) -> Manifest | None:
    """Publishes the same records in these shards, unless there is a later release."""
    shards = {split: [shard for item in items for shard in item.get(split, [])] for split in manifest.splits}
    successor = replace(
        manifest,
        version=manifest.version + 1,
        parent=manifest.version,
        created_at=release_time(),
        splits=splits_of(shards),
        rollback=None,
    )
    if not dataset.catalog.releases.claim(successor, successor.dumps()):
        return None
    dataset.write_manifests()
    # The same rows start one training run, and that needs the whole release.
    is_waiting = manifest.version in dataset.catalog.releases.unannounced()
    mark_announced(dataset, [manifest.version if is_waiting else successor.version])
    return successor
