import sqlite3

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from shardline.catalog import open_database, tables
from shardline.errors import UsageError


def test_migrations_give_the_declared_tables(tmp_path):
    with open_database(f"sqlite:///{tmp_path}/c.db", create=True) as database, database.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": tables.VERSION_TABLE})
        assert compare_metadata(context, tables.metadata) == []
        assert context.get_current_revision() == tables.REVISION


def test_a_newer_catalog_is_refused(project):
    project.declare({"x": "int"}).drop("a.csv", "x", "1")
    project.ingest()
    with sqlite3.connect(project.root / "catalog.sqlite") as connection:
        connection.execute(f"UPDATE {tables.VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(UsageError, match="newer Shardline"):
        project.ingest()
