"""Frees the files that no kept release, and no later run, needs."""

from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from shardline.catalog import PartitionState
from shardline.dataset.baselines import baselines_of, store_baselines
from shardline.dataset.dataset import Dataset
from shardline.dataset.ledger import newest_by_name
from shardline.dataset.lookups import joined_ids
from shardline.dataset.releases import tags_of
from shardline.dataset.revocations import Revocations
from shardline.formats import paths
from shardline.formats.manifest import Manifest
from shardline.images.packs import needed_image_files
from shardline.results import Result
from shardline.spec.dataset import Retention
from shardline.store import Store
from shardline.store.base import StoredFile
from shardline.store.records import Drop, Staging

# Finds the files and records that some releases, and the next run, rely on.


@dataclass(frozen=True)
class InUse:
    files: set[str]
    """The folder of a transform, of a drop's pieces or of a staging's joins stands for all files in it."""
    stagings: set[str]
    drops: set[str]
    """The ids of the drops whose rows are needed."""


def records_in_use(dataset: Dataset) -> InUse:
    """What would stay if every release were kept."""
    catalog = dataset.catalog
    states = list(catalog.partitions().values())
    return _needed_by(dataset, dataset.versions(), states, catalog.ledger() + catalog.tombstones())


def _needed_by(dataset: Dataset, versions: Iterable[int], states: list[PartitionState], ledger: list[Drop]) -> InUse:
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
    return InUse(needed, set(filter(None, staging_ids)), drop_ids)


_FILES_AT_ONCE = 200  # between two checks of the lease


@dataclass(frozen=True)
class KeptRelease:
    version: int
    reason: str


@dataclass(frozen=True)
class GcResult(Result):
    dataset: str
    dry_run: bool
    kept: list[KeptRelease]
    removed: list[int]
    files: int
    bytes: int
    remains: list[str] = field(default_factory=list)
    """Why an erasure whose grace period has passed is not complete."""

    @property
    def problems(self) -> list[str]:
        return self.remains

    def as_json(self) -> dict[str, Any]:
        document = super().as_json()
        document["problems"] = document.pop("remains")
        return document


def grace_of(dataset: Dataset, days: float | None) -> timedelta:
    return timedelta(_retention(dataset).grace_days if days is None else days)


def _retention(dataset: Dataset) -> Retention:
    """The limits of the newest release's spec, for those that are not given."""
    return Retention(**dataset.catalog.history.spec_of(dataset.newest()).get("retention") or {})


def collect_garbage(
    dataset: Dataset, *, keep: int | None, grace: timedelta, without: Collection[int], dry_run: bool
) -> GcResult:
    """The releases in `without` go in any case."""
    kept = protected_releases(dataset, _retention(dataset).releases if keep is None else keep, grace)
    kept = {version: reason for version, reason in kept.items() if version not in without}
    removed = [version for version in dataset.versions() if version not in kept]
    unneeded = sweep(dataset, kept, dry_run=dry_run)
    return GcResult(
        dataset=dataset.name,
        dry_run=dry_run,
        kept=[KeptRelease(version, reason) for version, reason in sorted(kept.items())],
        removed=removed,
        files=len(unneeded),
        bytes=sum(file.bytes for file in unneeded),
    )


def sweep(
    dataset: Dataset, kept: Iterable[int], *, doomed: Set[str] = frozenset(), dry_run: bool = False
) -> list[StoredFile]:
    """Removes all releases but the `kept` ones, and the files that nothing needs. The `doomed` go in any case."""
    partitions, ledger, revocations = dataset.catalog.partitions(), dataset.catalog.ledger(), Revocations.load(dataset)
    resets = _without_revoked_rows(partitions, ledger, revocations, dataset.newest())
    states, entries = (
        {name: state for name, state in (partitions | resets).items() if state},
        ledger + dataset.catalog.tombstones(),
    )
    needed = _needed_by(dataset, kept, list(states.values()), entries)
    unneeded = _unneeded(dataset.store, (needed.files | _usable_totals(dataset.store, needed.files)) - doomed)
    journal = list(dataset.store.walk(paths.JOURNAL))  # which the checkpoint takes in
    if not dry_run:
        # The gate goes on judging a partition by its last good rows, though those go.
        losing = (
            state for name, state in partitions.items() if state.good and not (name in states and states[name].good)
        )
        store_baselines(dataset, baselines_of(dataset, losing, revocations, ledger))
        dataset.catalog.reset_partitions(resets)
        for start in range(0, len(unneeded), _FILES_AT_ONCE):
            dataset.catalog.database.check_lease()
            dataset.store.delete(file.path for file in unneeded[start : start + _FILES_AT_ONCE])
        _discard_examples(dataset, entries, needed)
        if dataset.catalog.registration():
            dataset.save_checkpoint()
        dataset.store.prune()
    return unneeded + journal


def _without_revoked_rows(
    partitions: Mapping[str, PartitionState], ledger: list[Drop], revocations: Revocations, newest: Manifest | None
) -> dict[str, PartitionState | None]:
    """New states for the partitions that still point at revoked drops, as no run may stage them again.

    Such a partition has left `window`, has another grain than the spec's, or is blocked.
    """
    replaced = {drop.name for drop in newest_by_name(ledger).values() if drop.state == "replaced"}
    released = {partition.staging for partition in newest.partitions.values()} if newest else set()

    def kept(staging: Staging | None) -> Staging | None:
        if staging is None or staging.id in released:
            return staging
        # What a mirror has lost stays in a released partition, until the gate lets it go.
        has_left = newest is not None and staging.partition not in newest.partitions
        is_revoked = any(revocation.is_binding or has_left for revocation in revocations.reaching(staging))
        return None if is_revoked or replaced.intersection(staging.drops) else staging

    resets: dict[str, PartitionState | None] = {}
    for name, state in partitions.items():
        attempt, good = kept(state.attempt), kept(state.good)
        if (attempt, good) != (state.attempt, state.good):
            resets[name] = PartitionState(last, good) if (last := attempt or good) else None
    return resets


def _discard_examples(dataset: Dataset, ledger: list[Drop], needed: InUse) -> None:
    """Removes the bad cells that records quote, where nothing needs the rows that they came from."""
    for drop in ledger:
        if drop.example and drop.id not in needed.drops:
            dataset.store.write(
                paths.drop(drop.id), drop.model_copy(update={"example": None}).model_dump_json().encode()
            )
    dataset.catalog.history.discard_except(needed.stagings, needed.drops)


def _usable_totals(store: Store, needed: set[str]) -> set[str]:
    """The totals stay while all their parts do. So they keep no token of rows that are gone."""
    from shardline.profiles.totals import totalled_parts  # Arrow, as in `needed_image_files`

    parts = totalled_parts(store)
    return {paths.TOTALS} if parts and all(paths.profile(part) in needed for part in parts) else set()


def _unneeded(store: Store, needed: set[str]) -> list[StoredFile]:
    """The files to delete, in a safe order. A transform's description goes first, since it says that it is whole."""
    files = []
    for folder in paths.SWEPT:
        for file in sorted(store.walk(folder), key=lambda file: not file.path.endswith(paths.TRANSFORM_JSON)):
            subfolder = "/".join(file.path.split("/")[:2])
            if file.path not in needed and subfolder not in needed:
                files.append(file)
    return files


def protected_releases(dataset: Dataset, count: int, grace: timedelta) -> dict[int, str]:
    """The releases to keep, and why."""
    versions, now = dataset.versions(), datetime.now(UTC)
    created = {
        release.version: datetime.fromisoformat(release.created_at) for release in dataset.catalog.releases.listing()
    }
    kept = {}
    for version in versions:
        superseded = min((moment for later, moment in created.items() if later > version), default=now)
        if now - superseded < grace:
            kept[version] = "superseded within the grace period"
    kept |= dict.fromkeys(versions[-max(count, 1) :], "among the newest")
    return kept | {version: f"tagged {tag}" for tag, version in tags_of(dataset).items() if version in versions}
