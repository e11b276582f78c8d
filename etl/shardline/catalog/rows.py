"""One dataset's rows of the catalog's tables."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import sqlalchemy as sa

from shardline.catalog.database import Database

_ROWS_AT_ONCE = 200
_VALUES_AT_ONCE = 5000


def in_chunks(values: Collection[str]) -> list[list[str]]:
    """Lists that are short enough for SQL's IN."""
    ordered = sorted(values)
    return [ordered[start : start + _VALUES_AT_ONCE] for start in range(0, len(ordered), _VALUES_AT_ONCE)]


class DatasetScope:
    def __init__(self, database: Database, dataset: str) -> None:
        self.database = database
        self.dataset = dataset

    def writing(self) -> AbstractContextManager[sa.Connection]:
        return self.database.writing(self.dataset)

    def select(self, table: sa.Table, *conditions: Any) -> sa.Select[Any]:
        return sa.select(table).where(table.c.dataset == self.dataset, *conditions)

    def update(self, table: sa.Table, *conditions: Any) -> sa.Update:
        return sa.update(table).where(table.c.dataset == self.dataset, *conditions)

    def delete(self, table: sa.Table, *conditions: Any) -> sa.Delete:
        return sa.delete(table).where(table.c.dataset == self.dataset, *conditions)

    def fetch(self, statement: sa.Select[Any]) -> list[dict[str, Any]]:
        return [row for rows in self.stream(statement) for row in rows]

    def stream(self, statement: sa.Select[Any]) -> Iterator[list[dict[str, Any]]]:
        """A few rows at a time, since their JSON takes much memory once it is parsed."""
        with self.database.reading() as connection:
            result = connection.execute(statement)
            names = list(result.keys())
            for rows in result.partitions(_ROWS_AT_ONCE):
                yield [dict(zip(names, row, strict=True)) for row in rows]

    def insert(self, connection: sa.Connection, table: sa.Table, *rows: Mapping[str, Any]) -> None:
        if rows:
            connection.execute(sa.insert(table), [{"dataset": self.dataset, **row} for row in rows])

    def overwrite(self, connection: sa.Connection, table: sa.Table, rows: Sequence[Mapping[str, Any]]) -> None:
        """Inserts rows, in place of any with the same key. Columns that they leave out become null."""
        if rows:
            keys = [column for column in table.primary_key if column.name != "dataset"]
            same = self.delete(table, *(column == sa.bindparam(column.name) for column in keys))
            connection.execute(same, [{column.name: row[column.name] for column in keys} for row in rows])
            self.insert(connection, table, *rows)

    def upsert(self, connection: sa.Connection, table: sa.Table, row: Mapping[str, Any]) -> None:
        """Updates a row, or else inserts it. That is safe because a dataset's writers take turns."""
        same = [column == row[column.name] for column in table.primary_key if column.name != "dataset"]
        if not connection.execute(self.update(table, *same).values(**row)).rowcount:
            self.insert(connection, table, row)
