"""Frees the files that no kept release, and no later run, needs."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from shardline.fit.recipe import DESCRIPTION
from shardline.manifest import manifest_path
from shardline.pipeline.dataset import Dataset, Location
from shardline.pipeline.look import open_named, tags_of
from shardline.records import Drop
from shardline.spec.dataset import Retention
from shardline.store import Store, paths

# In the order of deletion: whatever names a file goes before that file, so a killed gc leaves no dead link.
_FOLDERS = (
    *("releases", "receipts", "stagings", "ledger", "transforms", "shards"),
    *("staged", "profiles", "validations", "quarantine", "fragments", "sources"),
    *(paths.IMAGE_INDEXES, paths.PACKS, "runs", "specs", paths.TEMPORARY),
)


def collect(
    name: str, location: Location, *, keep: int | None = None, grace_days: float | None = None, dry_run: bool = False
) -> dict[str, Any]:
    """What is not given comes from the `retention` of the newest release's spec."""
    with open_named(name, location, "read" if dry_run else "exclusive") as dataset:
        newest = dataset.newest()
        stated = Retention(
            **dataset.catalog.history.spec(newest.spec if newest else None)["spec"].get("retention") or {}
        )
        grace = timedelta(stated.grace_days if grace_days is None else grace_days)
        kept = _kept(dataset, stated.releases if keep is None else keep, grace)
        removed = [version for version in dataset.versions() if version not in kept]
        needed = _needed(dataset, kept)
        doomed = [
            entry
            for folder in _FOLDERS
            for entry in sorted(dataset.store.walk(folder), key=lambda entry: not entry.path.endswith(DESCRIPTION))
            if entry.path not in needed and "/".join(entry.path.split("/")[:2]) not in needed
        ]
        if not dry_run:
            dataset.store.delete(entry.path for entry in doomed)
            dataset.store.prune()
        return {
            "dataset": dataset.name,
            "dry_run": dry_run,
            "kept": [{"version": version, "reason": reason} for version, reason in sorted(kept.items())],
            "removed": removed,
            "files": len(doomed),
            "bytes": sum(entry.bytes for entry in doomed),
        }


def _kept(dataset: Dataset, count: int, grace: timedelta) -> dict[int, str]:
    """The releases to keep, and why."""
    versions, now = dataset.versions(), datetime.now(UTC)
    created = {row["version"]: datetime.fromisoformat(row["created_at"]) for row in dataset.catalog.releases.listing()}
    kept = {}
    for version in versions:
        superseded = min((moment for later, moment in created.items() if later > version), default=now)
        if now - superseded < grace:
            kept[version] = "superseded within the grace period"
    kept |= dict.fromkeys(versions[-max(count, 1) :], "among the newest")
    return kept | {version: f"tagged {tag}" for tag, version in tags_of(dataset).items() if version in versions}


def _needed(dataset: Dataset, versions: Iterable[int]) -> set[str]:
    """Paths of files, and of transforms' folders."""
    catalog, needed = dataset.catalog, set[str]()
    states, ledger = catalog.partitions().values(), catalog.ledger().values()
    staging_ids: set[str | None] = {s.id for state in states for s in (state.attempt, state.good) if s}
    drop_ids = {drop.id for drop in ledger if drop.state == "active"}
    run_ids: set[str | None] = {drop.run for drop in ledger}
    for manifest in map(dataset.manifest, {*versions, *catalog.releases.unwritten()}):
        transform = manifest.transform
        needed |= {manifest_path(manifest.version), transform.path, paths.transform_archive(transform.id)}
        needed |= {shard.path for shard in manifest.shards}
        staging_ids |= {partition.staging for partition in manifest.partitions.values()} | {*manifest.blocked.values()}
        drop_ids |= set(manifest.unassigned_in)
        run_ids |= {manifest.run, dataset.fitted(manifest).run}
    for staging in catalog.history.stagings(staging_ids).values():
        needed |= {path(staging.id) for path in (paths.staging, paths.validation, paths.quarantine)}
        needed |= {path(part.fingerprint) for part in staging.parts for path in (paths.part, paths.profile)}
        drop_ids |= set(staging.drops.values())
        run_ids.add(staging.run)
    for drop in catalog.history.drops(drop_ids).values():
        needed |= {paths.drop(drop.id), paths.copy(drop.sha256)}
        needed |= {paths.fragments(drop.fragment_file), paths.quarantine(drop.fragment_file)}
        needed |= {paths.image_index(drop.images)} if drop.images else set()
        run_ids.add(drop.run)
    if dataset.store.names(paths.PACKS):
        needed |= _needed_packs(dataset.store, needed, [drop for drop in ledger if drop.state == "active"])
    # The entry of a forgotten drop stays, to keep it out. Its rows do not.
    needed |= {paths.drop(drop.id) for drop in ledger}
    for run in catalog.history.runs(run_ids).values():
        needed |= {paths.run(run.id), paths.spec(run.spec)}
    return needed


def _needed_packs(store: Store, needed: set[str], drops: list[Drop]) -> set[str]:
    """A part's name says nothing of where its images lie, so the parts themselves are asked."""
    from shardline.images.index import load_index
    from shardline.images.packs import packs_of

    parts = [entry.path for entry in store.walk("staged") if entry.path in needed]
    indexed = {paths.pack(entry.pack) for drop in drops for entry in load_index(store, drop).values()}
    return indexed.union(*(packs_of(store, part) for part in parts))
