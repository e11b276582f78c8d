"""The DuckDB database in which expressions are parsed, bound and run."""

import duckdb


def open_engine(zone: str, **settings: str) -> duckdb.DuckDBPyConnection:
    """A database that reaches no file or network."""
    database = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False, **settings})
    database.execute("SET TimeZone = ?", [zone])
    database.execute("SET enable_external_access = false; SET lock_configuration = true")
    return database
