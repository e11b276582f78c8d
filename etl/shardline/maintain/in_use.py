"""Finds the files and records that some releases, and the next run, rely on."""

from collections.abc import Iterable
from dataclasses import dataclass

from shardline.catalog import PartitionState
from shardline.dataset.dataset import Dataset
from shardline.dataset.lookup_lineage import joined_ids
from shardline.formats import paths
from shardline.images.packs import needed_image_files
from shardline.store.records import Drop


@dataclass(frozen=True)
class Needed:
    files: set[str]
    """The folder of a transform, of a drop's pieces or of a staging's joins stands for all files in it."""
    stagings: set[str]
    drops: set[str]
    """The ids of the drops whose rows are needed."""


def records_in_use(dataset: Dataset) -> Needed:
    """What would stay if every release were kept."""
    catalog = dataset.catalog
    states = list(catalog.partitions().values())
    return needed_by(dataset, dataset.versions(), states, catalog.ledger() + catalog.tombstones())


def needed_by(dataset: Dataset, versions: Iterable[int], states: list[PartitionState], ledger: list[Drop]) -> Needed:
    """What these releases, and the next run from these states, rely on."""
    catalog, needed = dataset.catalog, set[str]()
    staging_ids: set[str | None] = {s.id for state in states for s in (state.attempt, state.good) if s}
    drop_ids = {drop.id for drop in ledger if drop.state == "active"}
    run_ids: set[str | None] = {drop.run for drop in ledger}
    # A blocked partition keeps values from the lookups' earlier drops. The others have those of their release.
    behind: set[str | None] = {state.good.id for state in states if state.good and state.attempt.reason}
    for manifest in map(dataset.manifest, {*versions, *catalog.releases.unwritten()}):
        transform = manifest.transform
        needed |= {paths.manifest(manifest.version), transform.path, paths.transform_archive(transform.id)}
        needed |= {shard.path for shard in manifest.shards}
        staging_ids |= {partition.staging for partition in manifest.partitions.values()} | {*manifest.blocked.values()}
        drop_ids |= set(manifest.unassigned_in)
        behind |= {partition.staging for name, partition in manifest.partitions.items() if name in manifest.blocked}
        for lookup in (manifest.lookups or {}).values():
            drop_ids |= set(lookup.drops.values())
            needed |= {lookup.table} if lookup.table else set()
        run_ids |= {manifest.run, dataset.fitted(manifest).run}
    for staging in catalog.history.stagings(staging_ids).values():
        needed |= {path(staging.id) for path in (paths.staging, paths.validation, paths.quarantine, paths.joins)}
        needed |= {path(part.fingerprint) for part in staging.parts for path in (paths.part, paths.profile)}
        drop_ids |= {*staging.drops.values(), *(joined_ids(dataset, staging) if staging.id in behind else ())}
        run_ids.add(staging.run)
    drops = catalog.history.drops(drop_ids).values()
    for drop in drops:
        needed |= {paths.drop(drop.id), *drop.files}
        run_ids.add(drop.run)
    needed |= needed_image_files(dataset.store, drops, [drop for drop in ledger if drop.state == "active"], needed)
    # The entry of a forgotten drop stays, to keep it out. Its rows do not.
    needed |= {paths.drop(drop.id) for drop in ledger}
    for run in catalog.history.runs(run_ids).values():
        needed |= {paths.run(run.id), paths.spec(run.spec)}
    return Needed(needed, set(filter(None, staging_ids)), drop_ids)
