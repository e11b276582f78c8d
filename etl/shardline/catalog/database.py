"""Connects to the catalog, migrates it, and gives transactions, leases and one dataset's rows."""

import fcntl
import sqlite3
import time
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import sqlalchemy as sa
from pydantic_core import from_json

from shardline.catalog.tables import REVISION, VERSION_TABLE
from shardline.database_urls import has_bare_at_sign, without_passwords
from shardline.errors import DataError, RetryableError, UsageError
from shardline.permissions import make_private
from shardline.wording import Control, Message, install_extra

_BUSY_SECONDS = 120
_IN_MEMORY = sa.make_url("sqlite://")
_WITHOUT_TIMEOUTS = sa.text(
    "SELECT set_config(name, '0', true) FROM pg_settings "
    "WHERE name IN ('idle_in_transaction_session_timeout', 'transaction_timeout')"
)


class LeaseTakenError(RetryableError):
    """The exclusive lease cannot be had, since another process holds the lease."""


class Database:
    def __init__(self, url: sa.URL) -> None:
        self.name = url.set(query={}).render_as_string(hide_password=True)
        self._url = url
        self._sqlite = url.get_backend_name() == "sqlite"
        self._engine = _engine(url)
        self._lease: sa.Connection | None = None
        """The connection whose transaction holds a PostgreSQL lease."""

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self._worded(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self, dataset: str) -> Iterator[sa.Connection]:
        """A transaction. A dataset's writers take turns, so a check and its write cannot be parted."""
        with self._worded(), self._engine.begin() as connection:
            if self._sqlite:
                connection.exec_driver_sql("PRAGMA secure_delete = ON")  # or free pages would keep forgotten cells
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_lock_id("write", dataset))))
            self.check_lease()
            yield connection

    @contextmanager
    def lease(self, dataset: str, *, exclusive: bool) -> Iterator[None]:
        """A lock that ends with the process. A shared one waits; an exclusive one gives up at once."""
        lock = self._file_lock if self._sqlite else self._advisory_lock
        with lock(dataset, exclusive) as granted:
            if not granted:
                raise LeaseTakenError(f"An ingest or publish of {dataset} is running. Try again when it has ended.")
            yield

    def check_lease(self) -> None:
        """Raises if the lease has been lost. Another process may then have deleted files, or may need them."""
        try:
            if self._lease is not None:
                self._lease.execute(sa.select(1))
        except sa.exc.SQLAlchemyError:
            raise RetryableError(
                f"The connection that held the lease in {self.name} was lost, so nothing more was committed or "
                "deleted. Run again. If this recurs, let that connection stay idle in its transaction."
            ) from None

    def compact(self) -> None:
        """Rewrites a SQLite file, so that no page keeps what was once deleted."""
        if self._sqlite:
            with self.reading() as connection:
                connection.exec_driver_sql("VACUUM")
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def migrate(self, *, keep_file: bool) -> None:
        """With `keep_file`, an outdated SQLite file is left as it is, and a migrated copy in memory stands in."""
        with self.reading() as connection:
            if _revision(connection) == REVISION:
                return
        if keep_file and self._sqlite and self._url.database:
            self._move_to_memory(self._url.database)
        from alembic import command
        from alembic.config import Config

        with self.writing("") as connection:
            if (_revision(connection) or "") > REVISION:
                raise UsageError(f"The catalog {self.name} was written by a newer Shardline. Upgrade this one.")
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", str(Path(__file__).parent / "migrations").replace("%", "%%"))
            command.upgrade(config, "head")

    def _move_to_memory(self, file: str) -> None:
        self._engine.dispose()
        self._engine = _engine(_IN_MEMORY)
        with closing(sqlite3.connect(file, timeout=_BUSY_SECONDS)) as source, self.reading() as connection:
            memory: Any = connection.connection.driver_connection
            try:
                source.backup(memory)
            except sqlite3.Error as error:
                raise sa.exc.DBAPIError.instance(None, None, error, sqlite3.Error) from None

    @contextmanager
    def _file_lock(self, dataset: str, exclusive: bool) -> Iterator[bool]:
        with open(f"{self._url.database}.{dataset}.lock", "a+") as file:
            granted = False
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if exclusive else fcntl.LOCK_SH)
                granted = True
            yield granted

    @contextmanager
    def _advisory_lock(self, dataset: str, exclusive: bool) -> Iterator[bool]:
        """The lock belongs to a transaction that stays open, since a pooler gives a session to others between two."""
        lock = sa.func.pg_try_advisory_xact_lock if exclusive else sa.func.pg_advisory_xact_lock_shared
        with self._worded():
            connection = self._engine.connect()
        try:
            with self._worded():
                connection.execute(_WITHOUT_TIMEOUTS)
                granted = connection.scalar(sa.select(lock(_lock_id("lease", dataset)))) is not False
            self._lease = connection
            if granted and exclusive:
                with self.writing(dataset):  # waits for a writer that lost its lease just after checking it
                    pass
            yield granted
        finally:
            self._lease = None
            with suppress(sa.exc.SQLAlchemyError):
                connection.close()

    @contextmanager
    def _worded(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.DBAPIError as error:
            cause = without_passwords(str(error.orig), self._url)
            if type(error) is sa.exc.DatabaseError and self._sqlite:
                raise DataError(
                    f"The catalog {self.name} is damaged ({cause}). Move it away, and run `shardline recover`."
                ) from None
            raise RetryableError(f"The catalog {self.name} failed: {cause}. Run again when it is back.") from None


@contextmanager
def open_database(address: str | None, *, create: bool) -> Iterator[Database]:
    """No address gives an empty catalog in memory. Unless `create`, so does a SQLite file that does not exist."""
    url = _url(address, create=create) if address else _IN_MEMORY
    if create and url.get_backend_name() == "sqlite" and url.database:
        with suppress(OSError):  # SQLite itself would not let the group write, whatever the umask
            Path(url.database).touch(exist_ok=False)
        make_private(Path(url.database))
    try:
        database = Database(url)
    except (ImportError, sa.exc.NoSuchModuleError):
        raise _bad_url(f": its driver is missing. {install_extra('postgres')}") from None
    try:
        database.migrate(keep_file=not create)
        yield database
    finally:
        database.close()


def _engine(url: sa.URL) -> sa.Engine:
    arguments: dict[str, Any] = {}
    if url.get_backend_name() == "sqlite":
        # The driver begins no transaction by itself, so that `writing` can take the lock up front.
        arguments = {"timeout": _BUSY_SECONDS, "isolation_level": None}
        return sa.create_engine(url, connect_args=arguments, hide_parameters=True, json_deserializer=from_json)
    if url.get_driver_name() == "psycopg":
        arguments = {"prepare_threshold": None}  # a prepared statement belongs to a session, which a pooler swaps
    return sa.create_engine(url, connect_args=arguments, pool_pre_ping=True, hide_parameters=True)


def _url(address: str, *, create: bool) -> sa.URL:
    if has_bare_at_sign(address):
        raise _bad_url(": write an @ in the password as %40.")
    try:
        url = sa.make_url(address)
    except (sa.exc.ArgumentError, ValueError):
        raise _bad_url(" is no SQLAlchemy URL. Give sqlite:///FILE or postgresql://HOST/NAME.") from None
    if url.get_backend_name() not in ("sqlite", "postgresql"):
        raise _bad_url(f": use SQLite or PostgreSQL, not {url.get_backend_name()}.")
    if url.get_backend_name() == "sqlite":
        if not url.database or url.database == ":memory:":
            raise _bad_url(": a catalog in memory would be lost. Give sqlite:///FILE.")
        if create:
            Path(url.database).parent.mkdir(parents=True, exist_ok=True)
        elif not Path(url.database).exists():
            return _IN_MEMORY
    return url.set(drivername="postgresql+psycopg") if url.drivername == "postgresql" else url


def _bad_url(text: str) -> UsageError:
    return UsageError(Message(Control("catalog"), text))


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(VERSION_TABLE):
        return None
    return connection.scalar(sa.select(sa.column("version_num")).select_from(sa.table(VERSION_TABLE)))


def _lock_id(purpose: str, dataset: str) -> int:
    return 0x5348 << 32 | zlib.crc32(f"{purpose}:{dataset}".encode())


# One dataset's rows of the catalog's tables.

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


# Gathers results that come in quick succession, so that the catalog takes them in one transaction.

T = TypeVar("T")

_MOST_SECONDS = 1.0


class PendingWrites(Generic[T]):
    """Writes what it holds when an item comes a second after the last write, and when its block ends, however."""

    def __init__(self, write: Callable[[list[T]], None]) -> None:
        self._write = write
        self._items: list[T] = []
        self._written_at = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._flush()

    def add(self, item: T) -> None:
        self._items.append(item)
        if time.monotonic() - self._written_at >= _MOST_SECONDS:
            self._flush()

    def _flush(self) -> None:
        items, self._items = self._items, []
        if items:
            self._write(items)
        self._written_at = time.monotonic()
