"""Rebuilds a release's damaged files, to the same bytes."""

from hashlib import sha256

from shardline.dataset.dataset import Dataset
from shardline.dataset.lookup_lineage import released_drops
from shardline.errors import DataError
from shardline.formats import paths
from shardline.formats.manifest import Manifest
from shardline.maintain.damage import Damage, shard_damage
from shardline.publish.convert.item import CONVERT, WorkItem, items_of
from shardline.publish.fit.archive import unpack
from shardline.spec.dataset import Output
from shardline.workers.job import Job


def items_of_release(dataset: Dataset, manifest: Manifest) -> dict[str, WorkItem]:
    """The work items that made a release's shards, by id."""
    output = Output(**dataset.catalog.history.spec(manifest.spec).spec.get("output", {}))
    items = (
        item for staging in dataset.stagings(manifest) for item in items_of(staging, manifest.transform.id, output)
    )
    return {item.id: item for item in items}


def _rebuilt_table(dataset: Dataset, manifest: Manifest, lookup: str) -> bytes | None:
    from shardline.lookups.embedded import embedded_table  # Arrow, which a plain check does without

    try:
        return embedded_table(dataset.store, released_drops(dataset, manifest)[lookup])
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
    items, shards = items_of_release(dataset, manifest), [shard for shard in manifest.shards if shard.path in damage]
    # A shard's name holds its hash, so other bytes than the lost ones can never take its place.
    job, causes = Job(store, CONVERT, manifest.transform.id), {}
    for item_id in items.keys() & {shard.item for shard in shards}:
        try:
            job.work(item_id, items[item_id].model_dump_json())
        except DataError:
            causes[item_id] = "its staged rows are lost too"
    for shard in shards:
        if shard_damage(store, manifest, shard):
            cause = causes.get(shard.item or "", "the installed libraries give other bytes")
            left[shard.path] += f", and cannot be rebuilt: {cause}"
        else:
            del left[shard.path]
    return left
