"""Makes the release: claims its number in the catalog, and then writes its manifest."""

from datetime import UTC, datetime

from shardline.dataset.runs import RunContext
from shardline.errors import DataError
from shardline.formats import paths
from shardline.formats.manifest import Manifest, Split, Transform
from shardline.publish.convert.item import ShardsBySplit
from shardline.publish.plan.builder import Plan
from shardline.store.transforms import load_transform


def commit(context: RunContext, plan: Plan, shards: ShardsBySplit) -> Manifest | None:
    """Returns the new release's manifest, or None if another publisher took its number."""
    spec, contents = context.spec, plan.contents
    parent = plan.last.version if plan.last else None
    splits = {name: Split(sum(shard.records for shard in found), found) for name, found in shards.items() if found}
    manifest = Manifest(
        dataset=spec.name,
        version=(parent or 0) + 1,
        parent=parent,
        created_at=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        layout=spec.output.layout,
        compression=spec.output.compression,
        transform=Transform(plan.transform, paths.transform(plan.transform)),
        features=load_transform(context.store, plan.transform).features,
        splits=splits,
        partitions=contents.partitions,
        unassigned=contents.unassigned,
        unassigned_in=[drop.id for drop in contents.timeless],
        blocked=contents.blocked_stagings,
        trim=spec.source.trims,
        spec=context.run.spec,
        run=context.run.id,
    )
    records, written = sum(split.records for split in splits.values()), manifest.rows.written
    if records != written:
        raise DataError(f"The shards hold {records:,} rows, not {written:,}. Nothing was published. Run `verify`.")
    context.writer.store_run()
    if not context.catalog.releases.claim(manifest, manifest.dumps()):
        return None
    context.dataset.write_manifests()
    return manifest
