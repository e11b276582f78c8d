"""The part of a dataset's catalog that changes in place, and so is in no immutable record."""

from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa

from shardline.catalog import tables
from shardline.catalog.database import DatasetScope, in_chunks

Kind = Literal["clocks", "outcome", "approvals", "baselines", "confirmed", "preprocess", "rollback", "split"]
Changes = dict[str, dict[str, Any]]
"""New values by kind and key, where None removes one. Under a table's name, some columns of a row by its id."""

AMENDED = {"drops": tables.drops.c.id, "stagings": tables.stagings.c.id, "releases": tables.releases.c.version}


class State(DatasetScope):
    """Change it through `Dataset.record`, which tells the store first."""

    def of(self, kind: Kind) -> dict[str, Any]:
        return {row["key"]: row["value"] for row in self.fetch(self.select(tables.state, tables.state.c.kind == kind))}

    def clock(self, name: Literal["ingest", "schedule", "settled"]) -> datetime | None:
        """The time by which partitions count as ended, that a schedule has read, or were read after their wait."""
        moment = self.of("clocks").get(name)
        return datetime.fromisoformat(moment) if moment else None

    def apply(self, connection: sa.Connection, changes: Changes) -> None:
        for kind, values in changes.items():
            if (column := AMENDED.get(kind)) is not None:
                for key, fields in values.items():
                    same = self.update(column.table, column == column.type.python_type(key))
                    connection.execute(same.values(**fields))
                continue
            own = tables.state.c.kind == kind
            if kind == "clocks":  # they never move back, so a slow run cannot reopen a partition
                known: dict[str, Any] = {
                    row.key: row.value for row in connection.execute(self.select(tables.state, own))
                }
                values = {
                    key: max([now, known.get(key) or now], key=datetime.fromisoformat) for key, now in values.items()
                }
            for keys in in_chunks(values):
                connection.execute(self.delete(tables.state, own, tables.state.c.key.in_(keys)))
            rows = ({"kind": kind, "key": key, "value": value} for key, value in values.items() if value is not None)
            self.insert(connection, tables.state, *rows)
