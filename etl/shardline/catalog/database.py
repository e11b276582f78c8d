"""Connects to the catalog, migrates it, and gives transactions and leases."""

import fcntl
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from shardline.catalog.tables import REVISION, VERSION_TABLE
from shardline.errors import DataError, RetryableError, UsageError

_BUSY_SECONDS = 120
_EMPTY = sa.make_url("sqlite://")


class Database:
    def __init__(self, url: sa.URL) -> None:
        self.name = url.set(query={}).render_as_string(hide_password=True)
        self._password = url.password
        self._sqlite = url.get_backend_name() == "sqlite"
        self._file = url.database if self._sqlite else None
        if self._sqlite:
            # The driver begins no transaction by itself, so that `writing` can take the lock up front.
            arguments = {"timeout": _BUSY_SECONDS, "isolation_level": None}
            self._engine = sa.create_engine(url, connect_args=arguments, hide_parameters=True)
        else:
            self._engine = sa.create_engine(url, pool_pre_ping=True, hide_parameters=True)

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
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_lock_id("write", dataset))))
            yield connection

    @contextmanager
    def lease(self, dataset: str, *, exclusive: bool) -> Iterator[None]:
        """A lock that ends with the process. A shared one waits; an exclusive one gives up at once."""
        busy = RetryableError(f"An ingest or publish of {dataset} is running. Try again when it has ended.")
        if self._sqlite:
            with open(f"{self._file}.{dataset}.lock", "a+") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if exclusive else fcntl.LOCK_SH)
                except BlockingIOError:
                    raise busy from None
                yield
            return
        lock = sa.func.pg_try_advisory_lock if exclusive else sa.func.pg_advisory_lock_shared
        with self._worded():
            connection = self._engine.connect()
            connection.detach()  # so that closing it ends the session, and with it the lock
        with connection:
            with self._worded():
                granted = connection.scalar(sa.select(lock(_lock_id("lease", dataset))))
                connection.commit()
            if granted is False:
                raise busy
            yield

    def migrate(self) -> None:
        with self.reading() as connection:
            if _revision(connection) == REVISION:
                return
        from alembic import command
        from alembic.config import Config

        with self.writing("") as connection:
            if (_revision(connection) or "") > REVISION:
                raise UsageError(f"The catalog {self.name} was written by a newer Shardline. Upgrade this one.")
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", str(Path(__file__).parent / "migrations").replace("%", "%%"))
            command.upgrade(config, "head")

    @contextmanager
    def _worded(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.DBAPIError as error:
            cause = " ".join(str(error.orig).split())
            cause = cause.replace(self._password, "***") if self._password else cause
            if type(error) is sa.exc.DatabaseError and self._sqlite:
                raise DataError(
                    f"The catalog {self.name} is damaged ({cause}). Move it away, and run `shardline recover`."
                ) from None
            raise RetryableError(f"The catalog {self.name} failed: {cause}. Run again when it is back.") from None


@contextmanager
def open_database(address: str | None, *, create: bool) -> Iterator[Database]:
    """No address reads as an empty catalog. Unless `create`, so does a SQLite file that does not exist."""
    url = _url(address, create=create) if address else _EMPTY
    try:
        database = Database(url)
    except (ImportError, sa.exc.NoSuchModuleError):
        raise UsageError("--catalog: its driver is missing. Run: pip install 'shardline[postgres]'") from None
    try:
        database.migrate()
        yield database
    finally:
        database.close()


def _url(address: str, *, create: bool) -> sa.URL:
    try:
        url = sa.make_url(address)
    except (sa.exc.ArgumentError, ValueError):
        raise UsageError("--catalog is no SQLAlchemy URL. Give sqlite:///FILE or postgresql://HOST/NAME.") from None
    if url.get_backend_name() not in ("sqlite", "postgresql"):
        raise UsageError(f"--catalog: use SQLite or PostgreSQL, not {url.get_backend_name()}.")
    if url.get_backend_name() == "sqlite":
        if not url.database or url.database == ":memory:":
            raise UsageError("--catalog: a catalog in memory would be lost. Give sqlite:///FILE.")
        if create:
            Path(url.database).parent.mkdir(parents=True, exist_ok=True)
        elif not Path(url.database).exists():
            return _EMPTY
    return url.set(drivername="postgresql+psycopg") if url.drivername == "postgresql" else url


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(VERSION_TABLE):
        return None
    return connection.scalar(sa.select(sa.column("version_num")).select_from(sa.table(VERSION_TABLE)))


def _lock_id(purpose: str, dataset: str) -> int:
    return 0x5348 << 32 | zlib.crc32(f"{purpose}:{dataset}".encode())
