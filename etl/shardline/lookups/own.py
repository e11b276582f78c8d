"""Reads the dataset's own fragments as the rows of a lookup."""

from collections.abc import Iterator
from functools import cached_property

import pyarrow as pa

from shardline.columns.arrays import mask_of
from shardline.columns.expression_syntax import columns_behind
from shardline.columns.expressions import Expressions
from shardline.columns.lookup_tables import gives_the_same
from shardline.columns.parse import PLAIN, parse_table
from shardline.columns.schema import REASON, ROW, arrow_type, traced_schema, with_column
from shardline.columns.spill import read_stored
from shardline.errors import UsageError
from shardline.lookups.stored import WANTED, RowFormat, identities
from shardline.spec.column import Column
from shardline.spec.dataset import Spec
from shardline.spec.settings import TableSpec
from shardline.store.base import Store
from shardline.store.records import Drop

OWN_IDENTITY, OWN_RANK = "__own_identity", "__own_rank"
"""As `IDENTITY` and `RANK`, of the dataset's `key`."""


class OwnRows:
    def __init__(self, store: Store, spec: Spec, expressions: Expressions, table: TableSpec) -> None:
        self._store, self._spec, self._expressions, self._table = store, spec, expressions, table
        self._format = RowFormat(table)
        needed = columns_behind(spec, {*table.own.values(), *spec.key, *spec.order_by})
        for name in (name for name in needed if name not in spec.read_columns and not spec.columns[name].expr):
            raise UsageError(
                f"{spec.file}: lookups.{table.lookup}: the dataset's own rows are taken before any lookup or image is "
                f"read, so neither this lookup nor `key` can depend on {name!r}. Use columns of the source."
            )
        self._read = {name: spec.columns[name] for name in needed if name in spec.read_columns}
        self._derived = [name for name, column in spec.columns.items() if column.expr and name in needed]
        self._parsed: dict[str, Column] = {}
        """The columns that differ from the dataset's. What that has made of a cell is not made of it twice."""
        for name, column in table.columns.items():
            ours = spec.columns[table.own[name]]
            if not gives_the_same(ours, column):
                self._parsed[name] = column
            elif arrow_type(ours) != arrow_type(column):
                self._parsed[name] = Column(type=column.type)

    @cached_property
    def schema(self) -> pa.Schema:
        return self._stored(traced_schema(self._read).empty_table()).schema

    def read(self, drop: Drop, names: list[str]) -> Iterator[pa.Table]:
        return map(self._stored, read_stored(self._store, drop.batches_of(names), traced_schema(self._read).names))

    def _stored(self, rows: pa.Table) -> pa.Table:
        spec, table = self._spec, self._table
        rows = self._expressions.derive(rows, self._derived)
        rows = rows.filter(rows[REASON].is_null())
        cells = pa.table({name: rows[ours] for name, ours in table.own.items()} | {ROW: rows[ROW]})
        parsed = parse_table(cells.select([*self._parsed, ROW]), table.columns | self._parsed, PLAIN, table.zone.key)
        for name in table.columns.keys() - self._parsed.keys():
            parsed = with_column(parsed, name, cells[name])
        prepared = self._format.prepared(cells, parsed)
        usable = self._format.usable(prepared)
        if not spec.key:
            # Each row is an event of its own, so only a `key` could ask for its hash.
            return self._format.stored(prepared if usable.all() else prepared.filter(usable), hashed=bool(table.key))
        wanted = usable & mask_of(prepared[WANTED]) if WANTED in prepared.column_names else usable
        stored = self._format.stored(with_column(prepared, WANTED, pa.array(wanted)))
        for at, name in enumerate(spec.order_by):
            stored = stored.append_column(f"{OWN_RANK}{at}", rows[name])
        return stored.append_column(OWN_IDENTITY, identities(rows, spec.key))
