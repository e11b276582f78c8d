"""Runs statements, and gives their results as Arrow. A warehouse with a faster way overrides `batches`."""

import json
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain, islice
from typing import Any, Self

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql.base import PGCompiler, PGDialect

from shardline.columns.arrays import combined, null_unless
from shardline.columns.arrow_types import plain_schema, plain_table
from shardline.columns.texts import as_text

Select = sa.Select[*tuple[Any, ...]]
Parameters = Mapping[str, Any]

RELATION = "shardline_rows"
"""What a statement calls its table or query. In BigQuery, a column of that name would stand for the whole row."""
_BATCH_BYTES = 16 * 2**20
_BATCH_ROWS = 20_000
_SAMPLE_ROWS = 100


@dataclass(frozen=True)
class ColumnType:
    arrow: pa.DataType
    name: str


class Refusal(sa.exc.DatabaseError):
    """A fault that no retry cures, with the user's next step."""

    def __init__(self, cause: Any, advice: str) -> None:
        super().__init__(None, None, cause)
        self.advice = advice


class ResultTooLarge(Refusal):
    def __init__(self, cause: Any) -> None:
        super().__init__(cause, "Read less at once: set `partition` on a date or timestamp column, or a finer `grain`.")


class SqlClient:
    describes_types = False
    """Whether `types` needs no rows."""
    most_fetched = _BATCH_ROWS
    """How many rows the server gives for one request."""

    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection
        self._owned = ExitStack()

    @classmethod
    @contextmanager
    def opened(cls, engine: sa.Engine) -> Iterator[Self]:
        with ExitStack() as owned:
            client = cls(owned.enter_context(engine.connect()))
            client._owned.push(owned.pop_all())
            with client._owned:
                yield client

    def another(self) -> AbstractContextManager["SqlClient"]:
        """A client with a connection of its own, for `tables` in another thread. It connects when it is entered."""
        return self.opened(self.connection.engine)

    def handed_over(self) -> AbstractContextManager[Self]:
        """This client, for another thread. Leaving the result closes it, and leaving `opened` no longer does."""
        owned = self._owned.pop_all()

        @contextmanager
        def owning() -> Iterator[Self]:
            with owned:
                yield self

        return owning()

    def read_as(self, text: Collection[str], *, has_currency: bool) -> None:
        """Tells which columns are declared as text, and whether `currency` is set. A spelling may depend on it."""

    def column(self, name: str) -> sa.ColumnClause[Any]:
        """A quoted column, since dialects know too few keywords. One whose case the dialect lowered stays bare."""
        return sa.column(name if self.connection.dialect.requires_name_normalize else sa.quoted_name(name, True))

    def table(self, table: sa.TableClause) -> sa.FromClause:
        return table

    def header(self, statement: Select, values: Parameters) -> list[str]:
        with self.connection.execute(statement.where(sa.false()), values) as result:
            return list(result.keys())

    def types(self, statement: Select, values: Parameters) -> dict[str, ColumnType]:
        """Judges the columns' types by the first rows, since drivers describe them each in its own way, or not."""
        return types_of(self.sample(statement, values, _SAMPLE_ROWS))

    def sample(self, statement: Select, values: Parameters, rows: int) -> pa.Table:
        with self.connection.execute(statement.limit(rows), values) as result:
            return self._table(result.cursor.description, list(result.keys()), result.all())

    def batches(self, statement: Select, values: Parameters) -> Iterator[pa.Table]:
        """The result in bounded pieces, whose types may differ."""
        options = {"stream_results": True, "max_row_buffer": _SAMPLE_ROWS}
        with self.connection.execute(statement, values, execution_options=options) as result:
            description, names, size = result.cursor.description, list(result.keys()), _SAMPLE_ROWS
            fetched = chain.from_iterable(iter(lambda: result.fetchmany(min(size, self.most_fetched)), []))
            while rows := list(islice(fetched, size)):
                table = self._table(description, names, rows)
                size = max(1, min(_BATCH_ROWS, _BATCH_BYTES * len(rows) // max(table.nbytes, 1)))
                yield table

    def tables(self, statement: Select, values: Parameters, schema: pa.Schema) -> Generator[pa.Table, None, None]:
        """The result as text, which loses nothing and is one type in every batch, even where the database has none."""
        with closing(self.batches(statement, values)) as batches:  # type: ignore[type-var]
            for table in filter(len, batches):
                cells = map(_stored, map(combined, plain_table(table).columns), schema.types)
                yield pa.table(list(cells), schema=schema)

    def _table(self, description: Sequence[Any], names: list[str], rows: Sequence[Any]) -> pa.Table:
        columns = zip(*rows, strict=True) if rows else [()] * len(names)
        return pa.table(
            [self._array(cells, about[1]) for cells, about in zip(columns, description, strict=True)], names
        )

    def _array(self, values: Sequence[Any], type_code: Any) -> pa.Array:
        try:
            array = pa.array(values, from_pandas=True)
            if not pa.types.is_struct(array.type):
                return array
        except (pa.ArrowException, OverflowError, TypeError):
            pass
        return pa.array([None if value is None else _spelled(value) for value in values], pa.string())


def types_of(table: pa.Table) -> dict[str, ColumnType]:
    return {field.name: ColumnType(field.type, str(field.type)) for field in plain_schema(table.schema)}


def _spelled(value: Any) -> str:
    if isinstance(value, float):  # as it would be among other floats
        return as_text(pa.array([value]))[0].as_py()
    return json.dumps(value, default=str, ensure_ascii=False) if isinstance(value, list | dict) else str(value)


def _stored(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_floating(cells.type):
        cells = null_unless(pc.invert(pc.is_nan(cells)), cells)
    elif pa.types.is_nested(cells.type):
        with duckdb.connect() as database:
            relation = database.from_arrow(pa.table({"cell": cells})).project("to_json(cell)::VARCHAR")
            cells = combined(relation.to_arrow_table()[0])
    # Windows are compared by their stored text, so decimals and times keep the spelling that they always had.
    is_kept = pa.types.is_decimal(cells.type) or pa.types.is_timestamp(cells.type) or pa.types.is_time(cells.type)
    return (cells if is_kept or cells.type == kind else as_text(cells)).cast(kind)


# Where Redshift, MySQL and DuckDB differ from a plain cursor.


class Redshift(SqlClient):
    most_fetched = 1000  # a cluster of one node refuses a larger FETCH


class MySql(SqlClient):
    """A TIMESTAMP is an instant, which the server shows in the session's zone without saying so."""

    _TIMESTAMP, _BIT = 7, 16

    def __init__(self, connection: sa.Connection) -> None:
        super().__init__(connection)
        connection.exec_driver_sql("SET time_zone = '+00:00'")

    def _array(self, values: Sequence[Any], type_code: Any) -> pa.Array:
        if type_code == self._TIMESTAMP:
            values = [value.replace(tzinfo=UTC) if isinstance(value, datetime) else None for value in values]
        elif type_code == self._BIT:
            values = [int.from_bytes(value) if isinstance(value, bytes) else value for value in values]
        return super()._array(values, type_code)


class _VariableCompiler(PGCompiler):
    def bindparam_string(self, name: str, *_: Any, **__: Any) -> str:
        return f"getvariable('{name}')"


class DuckDb(SqlClient):
    """DuckDB streams only a statement without parameters, so values are bound to variables first."""

    describes_types = True

    def __init__(self, connection: sa.Connection) -> None:
        super().__init__(connection)
        connection.exec_driver_sql("SET enable_progress_bar = false")

    def types(self, statement: Select, values: Parameters) -> dict[str, ColumnType]:
        return types_of(self.sample(statement, values, 0))

    def sample(self, statement: Select, values: Parameters, rows: int) -> pa.Table:
        return pa.concat_tables(self.batches(statement.limit(rows), values))

    def batches(self, statement: Select, values: Parameters) -> Iterator[pa.Table]:
        driver: Any = self.connection.connection.driver_connection
        compiled = _VariableCompiler(PGDialect(paramstyle="named"), statement)
        try:
            for name, value in compiled.construct_params(dict(values)).items():
                driver.execute(f'SET VARIABLE "{name}" = ?', [value])
            reader = driver.sql(str(compiled)).to_arrow_reader(20_000)
            yield reader.schema.empty_table()
            for batch in reader:
                yield pa.Table.from_batches([batch])
        except (OSError, pa.ArrowException, duckdb.Error) as error:
            raise sa.exc.DatabaseError(None, None, error) from None
