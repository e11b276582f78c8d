"""Runs `expr` and `where` on DuckDB."""

from collections.abc import Iterable
from functools import cached_property

import duckdb
import numpy as np
import pyarrow as pa

from shardline.columns.arrays import Mask, combined, mask_of
from shardline.columns.expression_syntax import clock_reads, computing_order, open_engine, visible_to
from shardline.columns.parse import PLAIN, parse_into
from shardline.columns.schema import arrow_type, reject, traced_schema
from shardline.errors import UsageError
from shardline.spec import Spec
from shardline.wording import listed

# DuckDB's words for these speak of the WHERE and TRY that `_check` adds, which the user never wrote.
_BEYOND_THE_ROW = {
    "cannot contain window functions": "a window function reads other rows",
    "cannot contain aggregates": "an aggregate reads other rows",
    "with a scalar subquery": "a subquery reads other rows",
    "with a volatile function": "a function such as random() or uuid() gives another value each time",
    "UNNEST not supported": "unnest makes several rows of one",
}


class Expressions:
    """A spec's expressions, checked when this is made. `visible_to` tells which columns each may use."""

    def __init__(self, spec: Spec, where_key: str = "where") -> None:
        self._spec = spec
        self._derived = {name: column for name, column in spec.columns.items() if column.expr}
        empty = traced_schema(spec.underived_columns).empty_table()
        for name, column in self._derived.items():
            self._check(empty, f"columns.{name}.expr", column.expr or "")
            empty = empty.append_column(name, pa.array([], arrow_type(column)))
        if spec.where and not pa.types.is_boolean(self._check(empty, where_key, spec.where)):
            raise UsageError(f"{spec.file}: {where_key}: this must be true or false for a row. Add a comparison.")
        self.order = computing_order(spec)

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """A sentence for each expression that reads the clock. Such an expression still runs."""
        places = [(f"columns.{name}.expr", c.expr, f"the values of {name}") for name, c in self._derived.items()]
        places.append(("where", self._spec.where, "which rows are kept"))
        return tuple(
            f"{key} reads the clock, through {listed(reads)}, so staging a partition again changes {effect}. "
            "Use a time column or a fixed date in its place."
            for key, expression, effect in places
            if expression and (reads := clock_reads(expression, self._spec.columns))
        )

    def derive(self, table: pa.Table, names: Iterable[str] | None = None) -> pa.Table:
        """Adds some `expr` columns, in the given order. Or all, for which a column that is not there counts as null."""
        if names is None:
            names = self._derived
            for name in self._spec.underived_columns.keys() - set(table.column_names):
                table = table.append_column(name, pa.nulls(len(table), arrow_type(self._spec.columns[name])))
        for name in names:
            column, visible = self._derived[name], set(visible_to(self._spec, name))
            seen = table.select([present for present in table.column_names if present in visible])
            values, failed = self._evaluate(seen, column.expr or "")
            table = reject(table, failed, f"{name}: `expr` fails on this row")
            table = parse_into(table, name, values, column, PLAIN, self._spec.zone.key)
        return table

    def filter(self, table: pa.Table) -> tuple[pa.Table, Mask]:
        """The table, with rows marked on which `where` fails, and the rows for which it holds."""
        if not self._spec.where:
            return table, np.ones(len(table), bool)
        holds, failed = self._evaluate(table, self._spec.where)
        return reject(table, failed, "`where` fails on this row"), mask_of(holds)

    @cached_property
    def _database(self) -> duckdb.DuckDBPyConnection:
        return open_engine(self._spec.zone.key)

    def _declared(self, table: pa.Table) -> duckdb.DuckDBPyRelation:
        """The table without the columns that travel beside the spec's."""
        names = [name for name in table.column_names if name in self._spec.columns]
        return self._database.from_arrow(table.select(names))

    def _select(self, table: pa.Table, selection: str) -> pa.Table:
        return self._declared(table).project(selection).to_arrow_table()

    def _evaluate(self, table: pa.Table, expression: str) -> tuple[pa.Array, Mask]:
        try:
            return combined(self._select(table, f"({expression}\n)")[0]), np.zeros(len(table), bool)
        except (duckdb.Error, OSError, pa.ArrowException):
            # A null result leaves the struct around it whole, and a failure does not.
            result = combined(self._select(table, f"TRY(struct_pack(value := ({expression}\n)))")[0])
            return result.flatten()[0], mask_of(result.is_null())

    def _check(self, empty: pa.Table, key: str, expression: str) -> pa.DataType:
        try:
            # TRY refuses volatile functions and subqueries, and a filter refuses aggregates and windows:
            # everything that would make a row's value depend on more than the row.
            self._declared(empty).filter(f"TRY({expression}\n) IS NULL").to_arrow_table()
            return self._select(empty, f"({expression}\n)").schema[0].type
        except duckdb.Error as error:
            cause = " ".join(str(error).split("\n\n")[0].split("\nLINE")[0].split())
            cause = next((plain for words, plain in _BEYOND_THE_ROW.items() if words in cause), cause)
            raise UsageError(
                f"{self._spec.file}: {key}: {cause}. Write a SQL expression over one row's declared columns; "
                'put "double quotes" around unusual names.'
            ) from None
