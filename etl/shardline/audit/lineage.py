"""Traces a release back to its drops, spec, transform and runs."""

from dataclasses import dataclass
from typing import Any, Self

from shardline.dataset.dataset import Dataset
from shardline.errors import UsageError, suggest
from shardline.formats.manifest import Manifest, Rows, known_fields
from shardline.results import Result
from shardline.spec.base import SpecKeys
from shardline.store.records import Check, Drop, Run


@dataclass(frozen=True)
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

    @classmethod
    def of(cls, drop: Drop, **others: Any) -> Self:
        return known_fields(cls, vars(drop), **others)


@dataclass(frozen=True)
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
            drops=[DropLineage.of(drops[drop]) for drop in staging.drops.values() if drop in drops],
            checks=staging.checks,
            quarantined=staging.reasons,
            shards=shards.get(staging.partition, []),
            run=staging.run,
        )
        for staging in stagings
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
    )
