"""Rebuilds a release's damaged files, to the same bytes."""

from hashlib import sha256

from shardline.dataset.dataset import Dataset
from shardline.dataset.lookup_lineage import released_drops
from shardline.errors import DataError, UsageError
from shardline.formats import paths
from shardline.formats.manifest import Manifest, Shard
from shardline.maintain.damage import Damage, shard_damage
from shardline.publish.convert.item import WorkItem, items_of, shards_by_item
from shardline.publish.fit.archive import unpack
from shardline.runtime import heavy_imports
from shardline.spec.dataset import Output
from shardline.store import Store


def items_of_release(dataset: Dataset, manifest: Manifest) -> dict[str, WorkItem]:
    """The work items that made a release's shards, by id."""
    output = Output(**dataset.catalog.history.spec_of(manifest).get("output", {}))
    items = (
        item for staging in dataset.stagings(manifest) for item in items_of(staging, manifest.transform.id, output)
    )
    return {item.id: item for item in items}


def _rebuilt_table(dataset: Dataset, manifest: Manifest, lookup: str) -> bytes | None:
    from shardline.lookups.embedded import embedded_table  # Arrow, which a plain check does without

    try:
        return embedded_table(dataset.store, released_drops(dataset, manifest)[lookup])
    except UsageError:  # such as a denied bucket
        raise
    except (DataError, ValueError):  # Arrow raises the latter for a damaged file
        return None


def repair_release(dataset: Dataset, manifest: Manifest, damage: Damage) -> Damage:
    """Repairs what it can, and returns the damage that is left."""
    store, left = dataset.store, dict(damage)
    archive = paths.transform_archive(manifest.transform.id)
    if archive in damage:
        return left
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
    items = items_of_release(dataset, manifest)
    for item_id, by_split in shards_by_item(manifest).items():
        for split, shards in by_split.items():
            if not (damaged := [shard for shard in shards if shard.path in damage]):
                continue
            cause = "the installed libraries give other bytes"
            try:
                if item_id in items:
                    _rebuild(store, items[item_id], split, shards)
            except DataError:
                cause = "its staged rows are lost too"
            for shard in damaged:
                if shard_damage(store, manifest, shard):
                    left[shard.path] += f", and cannot be rebuilt: {cause}"
                else:
                    del left[shard.path]
    return left


def _rebuild(store: Store, item: WorkItem, split: str, shards: list[Shard]) -> None:
    """Converts one split of an item as it was written. Only the same bytes can take a shard's path."""
    with heavy_imports():
        from shardline.publish.convert.worker import convert
    others, sizes = [other for other in item.splits if other != split], shards[0].vocabulary_sizes or {}
    as_written = item.model_copy(update={"reused": others, "earlier": {split: shards}, "vocabulary_sizes": sizes})
    convert(store, as_written.model_dump_json())
