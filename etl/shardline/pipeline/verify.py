"""Checks a release's files against its manifest, and rebuilds what is lost."""

import hashlib
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from shardline.convert.count import count_rows
from shardline.convert.item import CONVERT, Item, items_of
from shardline.errors import DataError
from shardline.fit.archive import unpack
from shardline.manifest import Manifest, Shard, manifest_path
from shardline.noise import heavy_imports, quiet
from shardline.pipeline.dataset import Access, Dataset
from shardline.pipeline.look import open_named, release_of
from shardline.pipeline.work import Caller
from shardline.spec.dataset import Output
from shardline.store import Store, paths
from shardline.workers.job import Job


def verify(reference: str, caller: Caller, *, deep: bool = False, repair: bool = False) -> dict[str, Any]:
    # Sizes, hashes and counts need the folder alone, so a copy of it can be checked anywhere.
    access: Access = "write" if repair else "read"
    with quiet(), open_named(reference, caller.location, access, check=deep or repair) as dataset:
        manifest = release_of(dataset, reference)
        damage = _transform_damage(dataset.store, manifest) | _count_damage(manifest)
        with caller.progress.step("Checking shards", len(manifest.shards)) as advance, ThreadPoolExecutor(4) as pool:
            findings = pool.map(lambda shard: _shard_damage(dataset.store, manifest, shard), manifest.shards)
            for shard, finding in zip(manifest.shards, findings, strict=True):
                damage |= {shard.path: finding} if finding else {}
                advance(1)
        left = _repair(dataset, manifest, damage) if repair and damage else damage
        sampled = 0
        if deep and not left:
            with heavy_imports():
                from shardline.pipeline.sample import compare_samples

            sampled, left = compare_samples(dataset, manifest, _items(dataset, manifest), caller.progress)
        step = "Restore it from a backup, or publish anew." if repair else "Try `verify --repair`."
        return {
            "dataset": dataset.name,
            "version": manifest.version,
            "ok": not left,
            "shards": len(manifest.shards),
            "records": sum(shard.records for shard in manifest.shards),
            "sampled": sampled,
            "repaired": [path for path in damage if path not in left],
            "damaged": list(left),
            "problems": [f"{dataset.store.url_of(path)} {finding}. {step}" for path, finding in left.items()],
        }


def _items(dataset: Dataset, manifest: Manifest) -> dict[str, Item]:
    """The work items that made the release's shards, by id."""
    history = dataset.catalog.history
    output = Output(**history.spec(manifest.spec)["spec"].get("output", {}))
    stagings = history.stagings(partition.staging for partition in manifest.partitions.values()).values()
    return {item.id: item for staging in stagings for item in items_of(staging, manifest.transform.id, output)}


def _count_damage(manifest: Manifest) -> dict[str, str]:
    sums = [split.records - sum(shard.records for shard in split.shards) for split in manifest.splits.values()]
    sums += [2 * p.rows.read - sum(vars(p.rows).values()) for p in manifest.partitions.values()]
    sums.append(manifest.row_counts()["written"] - sum(split.records for split in manifest.splits.values()))
    return {manifest_path(manifest.version): "has counts that do not add up"} if any(sums) else {}


def _transform_damage(store: Store, manifest: Manifest) -> dict[str, str]:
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


def _shard_damage(store: Store, manifest: Manifest, shard: Shard) -> str | None:
    try:
        with store.local(shard.path) as path, path.open("rb") as file:
            if (size := path.stat().st_size) != shard.bytes:
                return f"has {size:,} bytes, not {shard.bytes:,}"
            if hashlib.file_digest(file, "sha256").hexdigest() != shard.sha256:
                return "does not have the hash that the manifest gives"
            file.seek(0)
            rows = count_rows(file, manifest.compression, manifest.layout)
    except DataError:
        return "is missing"
    return f"holds {rows:,} rows, not {shard.records:,}" if rows != shard.records else None


def _repair(dataset: Dataset, manifest: Manifest, damage: dict[str, str]) -> dict[str, str]:
    """Returns the damage that is left."""
    store, left = dataset.store, dict(damage)
    archive = paths.transform_archive(manifest.transform.id)
    if archive in damage:
        return left
    if files := [path for path in damage if path.startswith(manifest.transform.path)]:
        unpack(store, manifest.transform.id)
        left = {path: finding for path, finding in left.items() if path not in files}
    items, shards = _items(dataset, manifest), [shard for shard in manifest.shards if shard.path in damage]
    # A shard's name holds its hash, so other bytes than the lost ones can never take its place.
    job, causes = Job(store, CONVERT, manifest.transform.id), {}
    for item_id in items.keys() & {shard.item for shard in shards}:
        try:
            job.work(item_id, items[item_id].model_dump_json())
        except DataError:
            causes[item_id] = "its staged rows are lost too"
    for shard in shards:
        if _shard_damage(store, manifest, shard):
            cause = causes.get(shard.item or "", "the installed libraries give other bytes")
            left[shard.path] += f", and cannot be rebuilt: {cause}"
        else:
            del left[shard.path]
    return left
