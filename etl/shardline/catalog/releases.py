"""Release numbers, and which stagings and shards each release holds."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any, TypeVar

import sqlalchemy as sa

from shardline.catalog import tables
from shardline.catalog.database import DatasetScope
from shardline.formats.manifest import Manifest, ReleaseRows, Shard, known_fields
from shardline.results import optional

_RELEASE = tables.releases.c

M = TypeVar("M")


@dataclass(frozen=True)
class Holding:
    """The releases that hold one staging. There is no `last_version` while the newest does."""

    partition: str
    staging: str
    first_version: int
    last_version: int | None
    fingerprint: str | None
    """None if gc has taken the staging."""
    severe: bool
    """Whether it has a severe anomaly."""


@dataclass(frozen=True, kw_only=True)
class ReleaseSummary:
    partitions: int
    rows: ReleaseRows
    splits: dict[str, int]
    bytes: int
    version: int
    created_at: str
    transform: str
    run: str
    rollback: dict[str, Any] | None = optional()


class Releases(DatasetScope):
    def newest(self) -> int | None:
        with self.database.reading() as connection:
            return self._newest(connection)

    def listing(self) -> list[ReleaseSummary]:
        """Every release that was ever made, including those that gc has removed."""
        columns = (_RELEASE.version, _RELEASE.created_at, _RELEASE.transform, _RELEASE.run, _RELEASE.summary)
        query = self.select(tables.releases).with_only_columns(*columns)
        return [
            known_fields(ReleaseSummary, row["summary"] | row, rows=known_fields(ReleaseRows, row["summary"]["rows"]))
            for row in self.fetch(query.order_by(_RELEASE.version))
        ]

    def refits(self, releases: int) -> int:
        """How many of the newest releases have another transform than the one before them."""
        query = self.select(tables.releases).with_only_columns(_RELEASE.transform)
        rows = self.fetch(query.order_by(_RELEASE.version.desc()).limit(releases + 1))
        return sum(newer != older for newer, older in pairwise(rows))

    def claim(self, manifest: Manifest, text: str) -> bool:
        """Takes the manifest's number if its parent is the newest. From here on the release exists."""
        with self.writing() as connection:
            if self._newest(connection) != manifest.parent:
                return False
            self.record(connection, manifest, unwritten=text, announced=False)
            return True

    def record(self, connection: sa.Connection, manifest: Manifest, *, unwritten: str | None, announced: bool) -> None:
        made_by = {"transform": manifest.transform.id, "run": manifest.run}
        summary = {
            "partitions": len(manifest.partitions),
            "rows": asdict(manifest.rows),
            "splits": {name: split.records for name, split in manifest.splits.items()},
            "bytes": sum(shard.bytes for shard in manifest.shards),
        } | ({"rollback": asdict(manifest.rollback)} if manifest.rollback else {})
        row = {"version": manifest.version, "created_at": manifest.created_at, "summary": summary}
        self.insert(connection, tables.releases, row | made_by | {"unwritten": unwritten, "announced": announced})
        if not connection.execute(
            self.select(tables.transforms, tables.transforms.c.id == manifest.transform.id)
        ).first():
            transform = {"id": manifest.transform.id, "run": manifest.run, "first_version": manifest.version}
            self.insert(connection, tables.transforms, transform)
        stagings = {partition.staging or "": name for name, partition in manifest.partitions.items()}
        key = tables.released_stagings.c.staging
        self._set_members(connection, key, stagings, manifest, lambda name: {"partition": name})

        def shard_row(member: tuple[str, Shard]) -> dict[str, Any]:
            split, shard = member
            figures = {"partitions": shard.partitions, "records": shard.records, "bytes": shard.bytes}
            return made_by | figures | {"split": split, "sha256": shard.sha256}

        shards = {shard.path: (name, shard) for name, split in manifest.splits.items() for shard in split.shards}
        self._set_members(connection, tables.shards.c.path, shards, manifest, shard_row)

    def first_versions(self, version: int) -> dict[str, int]:
        """For each staging of a release, the release since which it has been held."""
        held = tables.released_stagings.c
        within = (held.first_version <= version, sa.func.coalesce(held.last_version, version) >= version)
        return {
            row["staging"]: row["first_version"] for row in self.fetch(self.select(tables.released_stagings, *within))
        }

    def holdings(self, partition: str | None = None) -> list[Holding]:
        """Of one partition or all, the oldest first."""
        held, stagings = tables.released_stagings, tables.stagings
        joined = held.outerjoin(
            stagings, sa.and_(held.c.dataset == stagings.c.dataset, held.c.staging == stagings.c.id)
        )
        severe = sa.cast(stagings.c.findings, sa.Text).contains('"severe": true').label("severe")
        query = self.select(held, *([] if partition is None else [held.c.partition == partition])).select_from(joined)
        rows = self.fetch(query.add_columns(stagings.c.fingerprint, severe).order_by(held.c.first_version))
        return [known_fields(Holding, row, severe=bool(row["severe"])) for row in rows]

    def unwritten(self) -> dict[int, str]:
        """The manifests that were claimed, but may not be in the store."""
        rows = self.fetch(self.select(tables.releases, _RELEASE.unwritten.is_not(None)).order_by(_RELEASE.version))
        return {row["version"]: row["unwritten"] for row in rows}

    def unannounced(self) -> list[int]:
        query = self.select(tables.releases, sa.not_(_RELEASE.announced)).with_only_columns(_RELEASE.version)
        return [row["version"] for row in self.fetch(query.order_by(_RELEASE.version))]

    def mark_written(self, version: int) -> None:
        with self.writing() as connection:
            connection.execute(self.update(tables.releases, _RELEASE.version == version).values(unwritten=None))

    def _newest(self, connection: sa.Connection) -> int | None:
        return connection.scalar(self.select(tables.releases).with_only_columns(sa.func.max(_RELEASE.version)))

    def _set_members(
        self,
        connection: sa.Connection,
        key: sa.Column[str],
        members: Mapping[str, M],
        manifest: Manifest,
        row_of: Callable[[M], Mapping[str, Any]],
    ) -> None:
        table = key.table
        current = table.c.last_version.is_(None)
        before = set(connection.scalars(self.select(table, current).with_only_columns(key)).all())
        if gone := [{"gone": name} for name in before - set(members)]:
            ending = self.update(table, current, key == sa.bindparam("gone")).values(last_version=manifest.parent)
            connection.execute(ending, gone)
        new = [
            {key.name: name, "first_version": manifest.version, **row_of(member)}
            for name, member in members.items()
            if name not in before
        ]
        self.insert(connection, table, *new)
