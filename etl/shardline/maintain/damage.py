"""Checks a release's files against its manifest. A check returns what is wrong, in words that follow the path."""

import hashlib
import zipfile
import zlib
from dataclasses import dataclass, field
from typing import BinaryIO

from shardline.errors import DataError
from shardline.formats import paths
from shardline.formats.example import PackedRecord
from shardline.formats.manifest import Manifest, Shard
from shardline.reader.core.records import records_in
from shardline.store import Store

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
