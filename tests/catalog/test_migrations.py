import sqlite3

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from shardline.catalog import open_database, tables
from shardline.errors import UsageError
from tests.helpers.contents import copy_catalog, unpack_store
from tests.helpers.project import Project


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


@pytest.fixture
def orders(tmp_path, monkeypatch):
    """A project as the first release left it."""
    monkeypatch.chdir(tmp_path)
    unpack_store(1, tmp_path)
    project = Project(tmp_path)
    project.spec = tmp_path / "orders.yaml"
    return project


def test_plan_leaves_an_old_catalog_as_it_is(orders):
    before = (orders.root / "catalog.sqlite").read_bytes()
    assert not orders.plan()["publish"]
    assert (orders.root / "catalog.sqlite").read_bytes() == before


@pytest.mark.heavy
def test_an_old_catalog_in_postgresql_is_migrated_whole(orders, postgres):
    orders.catalog = postgres.new_database()
    copy_catalog(orders.root / "catalog.sqlite", orders.catalog, "0001")
    report = orders.run()
    assert (report["version"], report["published"], report["ingest"]["drops"]) == (3, False, [])
    with sa.create_engine(orders.catalog, poolclass=sa.NullPool).connect() as new:
        context = MigrationContext.configure(new, opts={"version_table": tables.VERSION_TABLE})
        assert compare_metadata(context, tables.metadata) == []
