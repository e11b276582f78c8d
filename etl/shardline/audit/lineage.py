"""Traces a release back to its drops, spec, transform and runs."""

from dataclasses import dataclass
from typing import Any, Self

from shardline.dataset.dataset import Dataset
from shardline.dataset.lookups import drops_by_partition, released_drops
from shardline.errors import UsageError, suggest
from shardline.formats.manifest import Manifest, Rows, known_fields
from shardline.results import Result, optional
from shardline.spec.base import SpecKeys
from shardline.store.records import Check, Drop, Run


@dataclass(frozen=True, kw_only=True)
class DropLineage:
    id: str
    name: str
    state: str
    sha256: str
    bytes: int
    query: str | None
    rows: int
    unassigned: int
    read_at: str
    run: str
    lookup: str | None = optional()

    @classmethod
    def of(cls, drop: Drop, **others: Any) -> Self:
        return known_fields(cls, vars(drop) | {"name": drop.label}, **others)


@dataclass(frozen=True, kw_only=True)
class FileVersion(DropLineage):
    """One content that a file has had."""

    partitions: list[str]
    releases: list[int]


@dataclass(frozen=True)
class PartitionLineage:
    fingerprint: str
    since: int | None
    """The release since which the partition has been as it is."""
    rows: Rows
    drops: list[DropLineage]
    checks: list[Check]
    quarantined: dict[str, int]
    """The number of rows for each reason."""
    shards: list[str]
    run: str
    unmatched: dict[str, int] | None = optional()
    """For each lookup, how many of the rows read found no match."""


@dataclass(frozen=True)
class LookupLineage:
    drops: list[DropLineage]
    unmatched: int
    table: str | None
    """The path of its embedded table."""


@dataclass(frozen=True)
class SpecLineage:
    id: str | None
    spec: SpecKeys
    suite: dict[str, Any] | None


@dataclass(frozen=True)
class TransformLineage:
    id: str
    run: str
    reasons: list[str]


@dataclass(frozen=True)
class LineageResult(Result):
    dataset: str
    version: int
    parent: int | None
    created_at: str
    run: str | None
    spec: SpecLineage
    transform: TransformLineage
    partitions: dict[str, PartitionLineage]
    blocked: dict[str, str | None]
    runs: dict[str, Run]
    lookups: dict[str, LookupLineage] | None = optional()

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {"runs": {run.id: run.model_dump(exclude={"id"}) for run in self.runs.values()}}


def trace_release(dataset: Dataset, manifest: Manifest, partition: str | None = None) -> LineageResult:
    """Traces all partitions, or only the one that is named."""
    if partition and partition not in manifest.partitions:
        choices = suggest(partition, manifest.partitions)
        raise UsageError(f"{dataset.name}@{manifest.version} has no partition {partition!r}. {choices}")
    history, fitted = dataset.catalog.history, dataset.fitted(manifest)
    stagings = dataset.stagings(manifest, partition)
    drops = history.drops(drop for staging in stagings for drop in staging.drops.values())
    joined, released = drops_by_partition(dataset, manifest, stagings), released_drops(dataset, manifest)
    if partition:
        released = {name: [drop for drop in joined[partition] if drop.lookup == name] for name in released}
    drops |= {drop.id: drop for found in (*joined.values(), *released.values()) for drop in found}
    traced = {drop.id: DropLineage.of(drop) for drop in drops.values()}
    runs = history.runs([manifest.run, fitted.run, *(s.run for s in stagings), *(d.run for d in drops.values())])
    since = dataset.catalog.releases.first_versions(manifest.version)
    shards: dict[str, list[str]] = {}
    for shard in manifest.shards:
        for name in shard.partitions:
            shards.setdefault(name, []).append(shard.path)
    partitions = {
        staging.partition: PartitionLineage(
            fingerprint=staging.fingerprint,
            since=since.get(staging.id),
            rows=staging.rows,
            drops=[traced[drop] for drop in staging.drops.values() if drop in traced]
            + [traced[drop.id] for drop in joined[staging.partition]],
            checks=staging.checks,
            quarantined=staging.reasons,
            shards=shards.get(staging.partition, []),
            run=staging.run,
            unmatched={name: join.unmatched for name, join in staging.lookups.items()} or None,
        )
        for staging in stagings
    }
    lookups = {
        name: LookupLineage(
            drops=[traced[drop.id] for drop in released[name]],
            unmatched=sum(staging.lookups[name].unmatched for staging in stagings),
            table=lookup.table,
        )
        for name, lookup in (manifest.lookups or {}).items()
    }
    document = history.spec(manifest.spec)
    return LineageResult(
        dataset=dataset.name,
        version=manifest.version,
        parent=manifest.parent,
        created_at=manifest.created_at,
        run=manifest.run,
        spec=SpecLineage(manifest.spec, document.spec, document.suite),
        transform=TransformLineage(fitted.id, fitted.run, fitted.reasons),
        partitions=partitions,
        blocked={staging.partition: staging.reason for staging in history.stagings(manifest.blocked.values()).values()},
        runs={run.id: run for run in sorted(runs.values(), key=lambda run: run.started_at)},
        lookups=lookups or None,
    )
