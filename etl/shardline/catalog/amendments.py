"""Changes records after the fact, as only a purge does. It is safe under the exclusive lease alone."""

from collections.abc import Collection, Iterator, Sequence
from typing import TypeVar

from shardline.catalog import tables
from shardline.catalog.rows import DatasetScope
from shardline.store.records import Drop, Run, SpecDocument, Staging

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
