"""What the catalog knows of one dataset: its identity, runs, ledger and partitions."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from shardline.catalog import tables
from shardline.catalog.database import Database
from shardline.catalog.history import History
from shardline.catalog.releases import Releases
from shardline.catalog.rows import DatasetScope
from shardline.formats.manifest import known_fields
from shardline.store.records import Drop, Run, SpecDocument, Staging, new_id


@dataclass(frozen=True)
class PartitionState:
    """A partition's newest staging, and its newest one that was not blocked."""

    attempt: Staging
    good: Staging | None


@dataclass(frozen=True)
class Registration:
    """The ids that tie a dataset's rows in the catalog to its store."""

    store_id: str
    catalog_id: str
    bound: bool
    """Whether the store is known to hold the same ids."""
    ingested_at: str | None


class Catalog(DatasetScope):
    def __init__(self, database: Database, dataset: str) -> None:
        super().__init__(database, dataset)
        self.releases = Releases(database, dataset)
        self.history = History(database, dataset)

    def registration(self) -> Registration | None:
        rows = self.fetch(self.select(tables.datasets))
        return known_fields(Registration, rows[0]) if rows else None

    def register(self) -> None:
        with self.writing() as connection:
            if not connection.execute(self.select(tables.datasets)).first():
                self.insert(
                    connection,
                    tables.datasets,
                    {"store_id": new_id(), "catalog_id": new_id(), "bound": False},
                )

    def mark_bound(self) -> None:
        with self.writing() as connection:
            connection.execute(self.update(tables.datasets).values(bound=True))

    def ingested_at(self) -> datetime | None:
        """The clock of the last ingest. Publish goes by it, so both agree on which partitions have ended."""
        registration = self.registration()
        if registration is None or registration.ingested_at is None:
            return None
        return datetime.fromisoformat(registration.ingested_at)

    def mark_ingested(self, now: datetime) -> None:
        with self.writing() as connection:
            connection.execute(self.update(tables.datasets).values(ingested_at=now.isoformat()))

    def save_run(self, run: Run, spec: SpecDocument | None = None) -> None:
        with self.writing() as connection:
            self.upsert(connection, tables.runs, run.model_dump())
            if spec is not None:
                self.upsert(connection, tables.specs, {"id": run.spec, "document": spec.model_dump()})

    def ledger(self) -> dict[str, Drop]:
        """The newest drop of each name."""
        rows = self.fetch(self._newest_drops().order_by(tables.drops.c.name))
        return {row["name"]: Drop(**row) for row in rows}

    def add_drop(self, drop: Drop) -> None:
        with self.writing() as connection:
            newest = connection.execute(self._newest_drops(tables.ledger.c.name == drop.name)).mappings().first()
            self.insert(connection, tables.drops, drop.model_dump())
            if newest is None or drop.supersedes(Drop(**newest)):
                self.upsert(connection, tables.ledger, {"name": drop.name, "drop_id": drop.id})

    def restamp(self, drop: Drop) -> None:
        """Notes that a later reading found the same bytes."""
        with self.writing() as connection:
            same = self.update(tables.drops, tables.drops.c.id == drop.id)
            connection.execute(same.values(stamp=drop.stamp, read_at=drop.read_at))

    def partitions(self) -> dict[str, PartitionState]:
        pointers, stagings = tables.partitions.c, tables.stagings.c
        pointed = sa.and_(pointers.dataset == stagings.dataset, pointers.partition == stagings.partition)
        query = self.select(tables.stagings, pointed, stagings.id.in_([pointers.attempt, pointers.good]))
        rows = self.fetch(query.add_columns(pointers.attempt, pointers.good))
        found = {row["id"]: Staging(**row) for row in rows}
        return {row["partition"]: PartitionState(found[row["attempt"]], found.get(row["good"])) for row in rows}

    def swap_partition(self, staging: Staging, expected: PartitionState | None) -> bool:
        """Compare-and-set: false if another run has staged the partition since `expected` was read."""
        with self.writing() as connection:
            row = connection.execute(
                self.select(tables.partitions, tables.partitions.c.partition == staging.partition)
            ).first()
            if (row and row.attempt) != (expected and expected.attempt.id):
                return False
            good = (row and row.good) if staging.reason else staging.id
            self.insert(connection, tables.stagings, staging.model_dump())
            self.upsert(
                connection,
                tables.partitions,
                {"partition": staging.partition, "attempt": staging.id, "good": good},
            )
            return True

    def _newest_drops(self, *conditions: Any) -> sa.Select[Any]:
        ids = self.select(tables.ledger, *conditions).with_only_columns(tables.ledger.c.drop_id)
        return self.select(tables.drops, tables.drops.c.id.in_(ids))
