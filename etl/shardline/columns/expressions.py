"""Runs `expr` and `where` on DuckDB."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from shardline.columns.arrays import Mask, combined, mask_of
from shardline.columns.arrow_types import plain
from shardline.columns.expression_size import MOST_COPIED_TOKENS
from shardline.columns.expression_syntax import (
    clock_reads,
    columns_read,
    computing_order,
    is_too_large,
    open_engine,
    used_columns,
    visible_to,
)
from shardline.columns.parse import PLAIN, parse_column
from shardline.columns.schema import REASON, ROW, VALUE, arrow_type, reject
from shardline.errors import UsageError
from shardline.formats.values import TEXTS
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
_TOO_LARGE = (
    f"it repeats over {MOST_COPIED_TOKENS:,} of its words, which is the limit, since each level of `nullif` or of "
    "`CASE x WHEN` repeats all within it. Split it into columns, or use `IN`."
)


class Expressions:
    """A spec's expressions, checked when this is made. `visible_to` tells which columns each may use."""

    def __init__(self, spec: Spec, where_key: str = "where") -> None:
        self._spec = spec
        self._derived = {name: column for name, column in spec.columns.items() if column.expr}
        for key, expression in [
            *((f"columns.{n}.expr", c.expr) for n, c in self._derived.items()),
            (where_key, spec.where),
        ]:
            if expression and is_too_large(expression):
                raise UsageError(f"{spec.file}: {key}: {_TOO_LARGE}")
        self._reads = columns_read(spec)
        for name, column in self._derived.items():
            self._check(f"columns.{name}.expr", column.expr or "", self._reads[name], partial(visible_to, spec, name))
        self._filtered = used_columns(spec.where, spec.columns) if spec.where else []
        if spec.where and not pa.types.is_boolean(
            self._check(where_key, spec.where, self._filtered, spec.columns.keys)
        ):
            raise UsageError(f"{spec.file}: {where_key}: this must be true or false for a row. Add a comparison.")
        self.order = computing_order(spec)

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """A sentence for each expression that reads the clock. Such an expression still runs."""
        places = [(f"columns.{n}.expr", c.expr, self._reads[n], f"the values of {n}") for n, c in self._derived.items()]
        places.append(("where", self._spec.where, self._filtered, "which rows are kept"))
        return tuple(
            f"{key} reads the clock, through {listed(reads)}, so staging a partition again changes {effect}. "
            "Use a time column or a fixed date in its place."
            for key, expression, columns, effect in places
            if expression and (reads := clock_reads(expression, columns))
        )

    def derive(self, table: pa.Table, names: Iterable[str] | None = None) -> pa.Table:
        """Adds some `expr` columns, in the given order. Or all, for which a column that is not there counts as null."""
        columns = dict(zip(table.column_names, table.columns, strict=True))
        if names is None:
            names = self._derived
            for name in self._spec.underived_columns.keys() - columns.keys():
                columns[name] = pa.nulls(len(table), arrow_type(self._spec.columns[name]))
        traces = table.select([REASON, VALUE])
        for name in names:
            column, seen = self._derived[name], {own: columns[own] for own in self._reads[name] if own in columns}
            values, failed = self._evaluate(seen, len(table), column.expr or "")
            values = plain(values)
            if column.type in TEXTS and (pa.types.is_decimal(values.type) or pa.types.is_temporal(values.type)):
                values = values.cast(pa.string())  # the expression chose its scale or unit, and no storage did
            traces = reject(traces, failed, f"{name}: `expr` fails on this row")
            columns[name], traces = parse_column(traces, name, values, column, PLAIN, self._spec.zone.key)
        return pa.table(columns | {REASON: traces[REASON], VALUE: traces[VALUE]})

    def filter(self, table: pa.Table) -> tuple[pa.Table, Mask]:
        """The table, with rows marked on which `where` fails, and the rows for which it holds."""
        if not self._spec.where:
            return table, np.ones(len(table), bool)
        seen = {name: table[name] for name in self._filtered if table.schema.get_field_index(name) >= 0}
        holds, failed = self._evaluate(seen, len(table), self._spec.where)
        return reject(table, failed, "`where` fails on this row"), mask_of(holds)

    @cached_property
    def _database(self) -> duckdb.DuckDBPyConnection:
        return open_engine(self._spec.zone.key)

    def _relation(self, columns: Mapping[str, Any], rows: int) -> duckdb.DuckDBPyRelation:
        return self._database.from_arrow(pa.table(columns or {ROW: pa.nulls(rows)}))  # a table needs a column

    def _evaluate(self, columns: Mapping[str, Any], rows: int, expression: str) -> tuple[pa.Array, Mask]:
        def selected(selection: str) -> pa.Array:
            return combined(self._relation(columns, rows).project(selection).to_arrow_table()[0])

        try:
            return selected(f"({expression}\n)"), np.zeros(rows, bool)
        except (duckdb.Error, OSError, pa.ArrowException):
            # A null result leaves the struct around it whole, and a failure does not.
            result = selected(f"TRY(struct_pack(value := ({expression}\n)))")
            return result.flatten()[0], mask_of(result.is_null())

    def _check(self, key: str, expression: str, reads: list[str], visible: Callable[[], Iterable[str]]) -> pa.DataType:
        """Returns its type. A fault is looked for again among all `visible` columns, from which DuckDB suggests."""
        with suppress(duckdb.Error):
            return self._type_of(expression, reads)
        try:
            return self._type_of(expression, visible())
        except duckdb.Error as error:
            raise UsageError(f"{self._spec.file}: {key}: {_worded(error)}") from None

    def _type_of(self, expression: str, names: Iterable[str]) -> pa.DataType:
        empty = {name: pa.array([], arrow_type(self._spec.columns[name])) for name in names}
        # TRY refuses volatile functions and subqueries, and a filter refuses aggregates and windows:
        # everything that would make a row's value depend on more than the row.
        self._relation(empty, 0).filter(f"TRY({expression}\n) IS NULL").to_arrow_table()
        return self._relation(empty, 0).project(f"({expression}\n)").to_arrow_table().schema[0].type


def _worded(error: duckdb.Error) -> str:
    cause = " ".join(str(error).split("\n\n")[0].split("\nLINE")[0].split())
    if "Max expression depth" in cause:
        return "it has over 1,000 levels, as a sum of that many terms has, which is the limit. Split it into columns."
    if call := re.search(r"the given name and argument types '(.*?)\((.*?)\)'", cause):
        return f"`{call[1]}` does not take {call[2] or 'no arguments'}. Check the columns' types, or add a CAST."
    cause = next((words for phrase, words in _BEYOND_THE_ROW.items() if phrase in cause), cause)
    return (
        f"{cause.partition(' Candidate functions:')[0][:400].rstrip('.')}. Write a SQL expression over one row's "
        'declared columns; put "double quotes" around unusual names.'
    )
