"""The lease in PostgreSQL, behind a real pooler and under a server's timeouts."""

import os
import shutil
import tempfile
import time
from pathlib import Path

import pytest
import sqlalchemy as sa

from shardline.dataset.dataset import open_dataset
from shardline.errors import RetryableError
from shardline.maintain import gc
from shardline.publish import steps
from tests.helpers import servers
from tests.helpers.project import AT_AND_ID, DAILY

pytestmark = pytest.mark.heavy


def execute(url, statement):
    with sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool).connect() as connection:
        connection.exec_driver_sql(statement)


def end_the_leases_connection(url):
    execute(
        url,
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_locks WHERE locktype = 'advisory' "
        "AND database = (SELECT oid FROM pg_database WHERE datname = current_database())",
    )


@pytest.fixture
def shop(project, postgres):
    project.catalog = postgres.new_database()
    project.declare(AT_AND_ID, partition=DAILY).day(1)
    return project


@pytest.fixture
def pooled(shop, postgres):
    """The same, behind PgBouncer in transaction mode."""
    program = shutil.which("pgbouncer", path=f"{os.defpath}:/usr/sbin") or servers.missing("PgBouncer is not installed")
    port, user = servers.free_port(), "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        Path(folder, "users").write_text(f'"{postgres.login}" "{postgres.password}"\n')
        Path(folder, "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {folder}/users\npool_mode = transaction\n"
        )
        with servers.serving([program, f"{folder}/ini"], port, user=user):
            shop.catalog = sa.make_url(shop.catalog).set(port=port).render_as_string(hide_password=False)
            yield shop


def test_the_lease_holds_behind_a_pooler_and_ends_with_its_run(pooled):
    pooled.ingest()
    with open_dataset("data", pooled.location, "write"):
        pooled.day(2)
        pooled.ingest()  # so that sessions change hands
        for _ in range(5):
            with pytest.raises(RetryableError, match="is running"):
                pooled.gc()
    assert pooled.gc()["removed"] == []
    assert len(pooled.staged("id")) == 20


@pytest.mark.parametrize("setting", ["idle_session_timeout", "idle_in_transaction_session_timeout"])
def test_the_lease_outlasts_a_servers_timeout(shop, setting):
    shop.ingest()
    execute(shop.catalog, f"ALTER DATABASE {sa.make_url(shop.catalog).database} SET {setting} = '1s'")
    with open_dataset("data", shop.location, "write"):
        time.sleep(1.5)
        with pytest.raises(RetryableError, match="is running"):
            shop.gc()


def test_a_lost_lease_stops_the_commit(shop, monkeypatch):
    def commit_without_lease(*arguments, commit=steps.commit, **keywords):
        end_the_leases_connection(shop.catalog)
        return commit(*arguments, **keywords)

    with monkeypatch.context() as patch:
        patch.setattr(steps, "commit", commit_without_lease)
        with pytest.raises(RetryableError, match=r"held the lease .* was lost"):
            shop.run()
    assert not list(shop.dataset.glob("releases/*"))
    assert shop.run()["version"] == 1


def test_a_lost_lease_stops_deletion(shop, monkeypatch):
    def unneeded_without_lease(*arguments, unneeded=gc._unneeded):
        end_the_leases_connection(shop.catalog)
        return unneeded(*arguments)

    shop.ingest()
    shop.day(1, 12)
    shop.ingest()
    before = shop.files()
    with monkeypatch.context() as patch:
        patch.setattr(gc, "_unneeded", unneeded_without_lease)
        with pytest.raises(RetryableError, match=r"held the lease .* was lost"):
            shop.gc()
    assert shop.files() == before
    assert shop.gc()["files"] > 0
