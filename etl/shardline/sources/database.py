"""A connection to a warehouse, through SQLAlchemy. No message from here holds the password."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from shardline.errors import RetryableError, UsageError
from shardline.spec import Spec
from shardline.spec.source import SqlSource

_BATCH_ROWS = 20_000


class Database:
    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection

    def header(self, statement: sa.Select[Any], values: Mapping[str, Any]) -> list[str]:
        with self._connection.execute(statement.where(sa.false()), values) as result:
            return list(result.keys())

    def first(self, statement: sa.Select[Any], values: Mapping[str, Any]) -> Any:
        return self._connection.execute(statement.limit(1), values).scalar()

    def tables(self, statement: sa.Select[Any], values: Mapping[str, Any], schema: pa.Schema) -> Iterator[pa.Table]:
        """The result in bounded batches."""
        options = {"stream_results": True, "max_row_buffer": _BATCH_ROWS}
        with self._connection.execute(statement, values, execution_options=options) as result:
            for rows in result.partitions(_BATCH_ROWS):
                columns = zip(*rows, strict=True)
                yield pa.table([_cells(c, field.type) for c, field in zip(columns, schema, strict=True)], schema)


@contextmanager
def connect(spec: Spec, source: SqlSource) -> Iterator[Database]:
    url = _url(spec, source)
    try:
        engine = sa.create_engine(url, poolclass=sa.NullPool, hide_parameters=True)
    except (ImportError, sa.exc.NoSuchModuleError):
        raise UsageError(f"{spec.file}: source.url: there is no driver for {url.drivername}. Install it.") from None
    try:
        with engine.connect() as connection:
            yield Database(connection)
    except sa.exc.DBAPIError as error:
        cause = " ".join(str(error.orig).split())
        cause = cause.replace(url.password, "***") if url.password else cause
        transient = isinstance(error, sa.exc.OperationalError | sa.exc.InterfaceError)
        if transient and (url.get_backend_name() != "sqlite" or "locked" in cause):
            raise RetryableError(f"The warehouse failed: {cause}. Run again when it is back.") from None
        raise UsageError(f"{spec.file}: source: the warehouse says: {cause}. Check `table` or `query`.") from None


def _url(spec: Spec, source: SqlSource) -> sa.URL:
    def variable(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise UsageError(f"{spec.file}: source.url: the environment has no {match[1]}. Set it.")
        return os.environ[match[1]]

    if source.url is None:
        raise UsageError(f"{spec.file}: source.connection: only Airflow knows it. Outside Airflow, use `url`.")
    text = re.sub(r"\$\{(\w+)\}", variable, source.url) if source.url_is_template else source.url
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise UsageError(f"{spec.file}: source.url: this is no SQLAlchemy URL, such as sqlite:///data.db.") from None
    if url.get_backend_name() in ("sqlite", "duckdb") and url.database:
        file = spec.path_of(url.database)
        if not file.is_file():
            raise UsageError(f"{spec.file}: source.url: {file} does not exist. The path is relative to the spec.")
        return url.set(database=str(file))
    return url


def _cells(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """As text, which loses nothing, and is one type in every batch even where the database has none."""
    try:
        return pa.array(values, from_pandas=True).cast(kind)
    except (pa.ArrowException, OverflowError):
        return pa.array([None if value is None else str(value) for value in values], pa.string()).cast(kind)
