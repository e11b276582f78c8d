"""Makes the release: claims its number in the catalog, and then writes its manifest."""

import hashlib
from dataclasses import replace
from datetime import UTC, datetime

from shardline.dataset.runs import RunContext
from shardline.errors import DataError
from shardline.formats import paths
from shardline.formats.manifest import LookupEntry, Manifest, Split, Transform
from shardline.gate.contents import ReleasedLookup
from shardline.publish.convert.item import ShardsBySplit
from shardline.publish.plan.builder import Plan
from shardline.store import Store
from shardline.store.transforms import load_transform


def commit(context: RunContext, plan: Plan, shards: ShardsBySplit) -> Manifest | None:
    """Returns the new release's manifest, or None if another publisher took its number."""
    spec, contents = context.spec, plan.contents
    parent = plan.last.version if plan.last else None
    splits = {name: Split(sum(shard.records for shard in found), found) for name, found in shards.items() if found}
    earlier = (plan.last.lookups if plan.last else None) or {}
    lookups = {name: _stored(context.store, lookup, earlier.get(name)) for name, lookup in contents.lookups.items()}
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
        lookups=lookups or None,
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


def _stored(store: Store, lookup: ReleasedLookup, last: LookupEntry | None) -> LookupEntry:
    """A lookup's entry in the manifest. An embedded table is stored, unless the last release has it."""
    drops = {drop.name: drop.id for drop in lookup.drops}
    if lookup.table is None:
        return LookupEntry(drops)
    if last and last.table == lookup.table:
        return replace(last, drops=drops)
    from shardline.lookups.embedded import embedded_table  # Arrow, which an idle run does without

    content = embedded_table(store, lookup.drops)
    store.write(lookup.table, content)
    return LookupEntry(drops, lookup.table, hashlib.sha256(content).hexdigest())
