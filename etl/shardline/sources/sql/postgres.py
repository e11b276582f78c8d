"""PostgreSQL's results as Arrow, by ADBC's binary COPY. No Python runs per row."""

import re
from collections.abc import Iterator
from typing import Any

import adbc_driver_manager
import pyarrow as pa
import sqlalchemy as sa
from adbc_driver_postgresql import dbapi
from psycopg import ClientCursor
from psycopg.conninfo import make_conninfo

from shardline.sources.sql.client import ColumnType, Parameters, Select, SqlClient

_BY_NAME = {
    **dict.fromkeys(("int2", "int4", "int8"), pa.int64()),
    "bytea": pa.binary(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
    "time": pa.time64("us"),
    "timetz": pa.time64("us"),
}
# By pg_type.typcategory: array, boolean, number and interval; then composite, geometric and range.
_BY_CATEGORY = {"A": pa.list_(pa.string()), "B": pa.bool_(), "N": pa.float64(), "T": pa.duration("us")}
_BY_CATEGORY |= dict.fromkeys("CGR", pa.struct([]))
_CATALOG = sa.text("SELECT oid, typname, typcategory::text, format_type(oid, NULL) FROM pg_type WHERE oid = ANY(:oids)")
# A fault in mid-stream comes without its SQLSTATE. A lost connection is FATAL, or has no severity.
_LASTING = re.compile(r"\bERROR: +(?!cancel|deadlock|could not|out of|terminating)")


class Postgres(SqlClient):
    def __init__(self, connection: sa.Connection) -> None:
        super().__init__(connection)
        self._types: dict[str, ColumnType] = {}

    def types(self, statement: Select, values: Parameters) -> dict[str, ColumnType]:
        with self.connection.execute(statement.where(sa.false()), values) as result:
            oids = {about[0]: about[1] for about in result.cursor.description}
        found = {
            oid: ColumnType(_BY_NAME.get(name) or _BY_CATEGORY.get(category) or pa.string(), spelled)
            for oid, name, category, spelled in self.connection.execute(_CATALOG, {"oids": list(oids.values())})
        }
        self._types = {name: found[oid] for name, oid in oids.items()}
        return self._types

    def batches(self, statement: Select, values: Parameters) -> Iterator[pa.Table]:
        driver: Any = self.connection.connection.driver_connection
        compiled = statement.with_only_columns(*map(self._text, statement.selected_columns)).compile(self.connection)
        # COPY takes no parameters, so psycopg binds them on our side.
        query = ClientCursor(driver).mogrify(str(compiled), compiled.construct_params(dict(values)))
        self.connection.rollback()
        address = make_conninfo(driver.info.dsn, password=driver.info.password or None, client_encoding="UTF8")
        try:
            with dbapi.connect(address) as connection, connection.cursor() as cursor:
                cursor.executescript("SET DateStyle = ISO; SET extra_float_digits = 3")
                cursor.execute(query)
                for batch in cursor.fetch_record_batch():
                    yield pa.Table.from_batches([batch])
        except (adbc_driver_manager.Error, OSError, pa.ArrowException) as error:
            lasting = _LASTING.search(str(error))
            cause = Exception(str(error).partition("Query was:")[0])
            raise (sa.exc.DatabaseError if lasting else sa.exc.OperationalError)(None, None, cause) from None

    def _text(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        """The server spells the values, so that NUMERIC stays exact and no type is foreign to the driver."""
        kind = self._types[column.name].arrow
        if pa.types.is_binary(kind):
            return column
        text: Any = sa.cast(sa.func.to_json(column) if pa.types.is_list(kind) else column, sa.Text)
        return (sa.func.nullif(text, "NaN") if pa.types.is_floating(kind) else text).label(column.name)
