"""Runs `expr` and `where` on DuckDB."""

from functools import cached_property

import duckdb
import numpy as np
import pyarrow as pa

from shardline.columns.arrays import Mask, combined, mask_of
from shardline.columns.parse import PLAIN, parse_into
from shardline.columns.schema import arrow_type, reject, traced_schema
from shardline.errors import UsageError
from shardline.spec import Spec


class Expressions:
    """A spec's expressions, checked when this is made. Each may use the source's columns and those derived above it."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._derived = {name: column for name, column in spec.columns.items() if column.expr}
        empty = traced_schema(spec.underived_columns).empty_table()
        for name, column in self._derived.items():
            self._check(empty, f"columns.{name}.expr", column.expr or "")
            empty = empty.append_column(name, pa.array([], arrow_type(column)))
        if spec.where and not pa.types.is_boolean(self._check(empty, "where", spec.where)):
            raise UsageError(f"{spec.file}: where: this must be true or false for a row. Add a comparison.")

    def derive(self, table: pa.Table) -> pa.Table:
        """Adds the `expr` columns. A column that the table does not have yet counts as null."""
        if not self._derived:
            return table
        for name in self._spec.underived_columns.keys() - set(table.column_names):
            table = table.append_column(name, pa.nulls(len(table), arrow_type(self._spec.columns[name])))
        for name, column in self._derived.items():
            values, failed = self._evaluate(table, column.expr or "")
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
        database = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
        database.execute("SET TimeZone = ?", [self._spec.zone.key])
        database.execute("SET enable_external_access = false; SET lock_configuration = true")
        return database

    def _select(self, table: pa.Table, selection: str) -> pa.Table:
        declared = [name for name in table.column_names if name in self._spec.columns]
        return self._database.from_arrow(table.select(declared)).project(selection).to_arrow_table()

    def _evaluate(self, table: pa.Table, expression: str) -> tuple[pa.Array, Mask]:
        try:
            return combined(self._select(table, f"({expression}\n)")[0]), np.zeros(len(table), bool)
        except (duckdb.Error, OSError, pa.ArrowException):
            result = self._select(table, f"TRY({expression}\n), TRY(({expression}\n) IS NULL) IS NULL")
            return combined(result[0]), mask_of(result[1])

    def _check(self, empty: pa.Table, key: str, expression: str) -> pa.DataType:
        try:
            # TRY refuses volatile functions and subqueries, and a filter refuses aggregates and windows:
            # everything that would make a row's value depend on more than the row.
            self._database.from_arrow(empty).filter(f"TRY({expression}\n) IS NULL").to_arrow_table()
            return self._select(empty, f"({expression}\n)").schema[0].type
        except duckdb.Error as error:
            cause = " ".join(str(error).split("\n\n")[0].split("\nLINE")[0].split())
            raise UsageError(
                f"{self._spec.file}: {key}: {cause}. Write a SQL expression over one row's declared columns; "
                'put "double quotes" around unusual names.'
            ) from None
