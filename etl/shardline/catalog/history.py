"""Looks up the records behind a release and the releases that hold a record, and amends records for a purge."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import sqlalchemy as sa

from shardline.catalog import tables
from shardline.catalog.database import Database, DatasetScope, in_chunks
from shardline.formats.manifest import Manifest
from shardline.spec.base import SpecKeys
from shardline.store.records import Drop, Record, Run, SpecDocument, Staging

R = TypeVar("R", bound=Record)


class History(DatasetScope):
    def __init__(self, database: Database, dataset: str) -> None:
        super().__init__(database, dataset)
        self.parsed: dict[str, Staging] = {}
        """Stagings never change, and releases share most of theirs, so each is parsed once."""

    def stagings(self, ids: Iterable[str | None]) -> dict[str, Staging]:
        wanted = sorted(filter(None, ids))
        rows = self._by_id(tables.stagings, (one for one in wanted if one not in self.parsed))
        self.parsed |= {row["id"]: _lean(Staging(**row)) for row in rows}
        return {one: self.parsed[one] for one in wanted if one in self.parsed}

    def drops(self, ids: Iterable[str]) -> dict[str, Drop]:
        return {row["id"]: _lean(Drop(**row)) for row in self._by_id(tables.drops, ids)}

    def runs(self, ids: Iterable[str | None]) -> dict[str, Run]:
        return {row["id"]: Run(**row) for row in self._by_id(tables.runs, ids)}

    def spec(self, spec_id: str | None) -> SpecDocument:
        """An empty document stands in for one that is not known."""
        rows = list(self._by_id(tables.specs, [spec_id]))
        return SpecDocument(**rows[0]["document"]) if rows else SpecDocument()

    def spec_of(self, record: Run | Manifest | None) -> SpecKeys:
        """The spec that a run or a release was made with. It is empty if either is not known."""
        return self.spec(record.spec if record else None).spec

    def drop_names(self) -> list[str]:
        return sorted({row["name"] for row in self.fetch(self.select(tables.ledger))})

    def versions_of(self, *names: str) -> list[Drop]:
        """Every ledger entry of some names, each name's oldest first."""
        drops = tables.drops.c
        queries = (self.select(tables.drops, drops.name.in_(chunk)) for chunk in in_chunks(names))
        return [
            Drop(**row) for query in queries for row in self.fetch(query.order_by(drops.read_at, drops.recorded_at))
        ]

    def holders(self, drop: Drop, versions: Sequence[int]) -> list[int]:
        """Which of the given releases hold rows of the drop."""
        released, stagings = tables.released_stagings.c, tables.stagings.c
        joined = sa.and_(released.dataset == stagings.dataset, released.staging == stagings.id)
        query = self.select(tables.released_stagings, joined).add_columns(stagings.drops)
        spans = [
            (row["first_version"], row["last_version"] or max(versions, default=0))
            for chunk in in_chunks(drop.fragments)
            for row in self.fetch(query.where(released.partition.in_(chunk)))
            if row["drops"].get(drop.name) == drop.id
        ]
        return [version for version in versions if any(first <= version <= last for first, last in spans)]

    def running(self) -> list[Run]:
        """The runs that have recorded no end."""
        return [Run(**row) for row in self.fetch(self.select(tables.runs, tables.runs.c.status == "running"))]

    def runs_of(self, dag_id: str, dag_run_id: str) -> list[Run]:
        """The tasks of one DAG run, oldest first."""
        runs = tables.runs.c
        query = self.select(tables.runs, runs.dag_id == dag_id, runs.dag_run_id == dag_run_id)
        return [Run(**row) for row in self.fetch(query.order_by(runs.started_at))]

    def last_run(self, commands: Collection[str]) -> Run | None:
        runs = tables.runs.c
        rows = self.fetch(
            self.select(tables.runs, runs.command.in_(commands)).order_by(runs.started_at.desc()).limit(1)
        )
        return Run(**rows[0]) if rows else None

    def first_run_after(self, moment: str, commands: Collection[str]) -> Run | None:
        """Of those that began after a moment, and came to their end."""
        runs = tables.runs.c
        wanted = (runs.command.in_(commands), runs.started_at > moment, runs.status.in_(("done", "blocked")))
        rows = self.fetch(self.select(tables.runs, *wanted).order_by(runs.started_at).limit(1))
        return Run(**rows[0]) if rows else None

    def blocked_by(self, runs: Collection[Run]) -> list[str]:
        """The partitions that some runs blocked. Of one that was killed, only the stagings that gc has left tell."""
        stagings = tables.stagings.c
        query = self.select(tables.stagings, stagings.run.in_([run.id for run in runs]), stagings.reason.is_not(None))
        staged = (row["partition"] for row in self.fetch(query.with_only_columns(stagings.partition)))
        return sorted({*staged, *(name for run in runs for name in run.blocked or ())})

    def discard_except(self, staging_ids: Collection[str], drop_ids: Collection[str]) -> None:
        """Removes all other stagings, and the example of a bad cell from all other drops. Both may quote rows."""
        stagings, drops = tables.stagings, tables.drops
        self.parsed.clear()
        with self.writing() as connection:
            found = connection.scalars(self.select(stagings).with_only_columns(stagings.c.id))
            for chunk in in_chunks(set(found) - set(staging_ids)):
                connection.execute(self.delete(stagings, stagings.c.id.in_(chunk)))
            found = connection.scalars(self.select(drops, drops.c.example.is_not(None)).with_only_columns(drops.c.id))
            for chunk in in_chunks(set(found) - set(drop_ids)):
                connection.execute(self.update(drops, drops.c.id.in_(chunk)).values(example=None))

    def _by_id(self, table: sa.Table, ids: Iterable[str | None]) -> Iterator[dict[str, Any]]:
        for chunk in in_chunks(set(filter(None, ids))):
            for rows in self.stream(self.select(table, table.c.id.in_(chunk))):
                yield from rows


def _lean(record: R) -> R:
    """Drops Pydantic's note of which fields were given, which takes more memory than the fields."""
    record.model_fields_set.clear()
    return record


# Changes records after the fact, as only a purge does. It is safe under the exclusive lease alone.

Amendable = TypeVar("Amendable", Drop, Run, Staging)

_TABLES = {Drop: tables.drops, Run: tables.runs, Staging: tables.stagings}


class Amendments(DatasetScope):
    def records(self, kind: type[Amendable]) -> Iterator[Amendable]:
        return (kind(**row) for rows in self.stream(self.select(_TABLES[kind])) for row in rows)

    def replace(self, records: Sequence[Amendable]) -> None:
        if records:
            with self.writing() as connection:
                for record in records:
                    self.upsert(connection, _TABLES[type(record)], record.model_dump())

    def specs(self) -> dict[str, SpecDocument]:
        return {row["id"]: SpecDocument(**row["document"]) for row in self.fetch(self.select(tables.specs))}

    def replace_spec(self, spec_id: str, document: SpecDocument) -> None:
        with self.writing() as connection:
            self.upsert(connection, tables.specs, {"id": spec_id, "document": document.model_dump()})

    def remove_drops(self, ids: Collection[str]) -> None:
        with self.writing() as connection:
            connection.execute(self.delete(tables.ledger, tables.ledger.c.drop_id.in_(ids)))
            connection.execute(self.delete(tables.drops, tables.drops.c.id.in_(ids)))
