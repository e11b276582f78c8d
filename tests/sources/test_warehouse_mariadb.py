"""PyMySQL against MariaDB, whose own zone is not UTC."""

from datetime import UTC, date, datetime

import pytest

from shardline.errors import RetryableError, UsageError
from tests.helpers.project import AT_AND_ID
from tests.helpers.servers import PASSWORD
from tests.helpers.warehouses import execute, mariadb_server, write_certificate

pytestmark = pytest.mark.system

DAILY = {"column": "at", "start": "2024-01-01", "timezone": "America/New_York"}
CIPHER = "SELECT variable_value != '' AS id FROM information_schema.session_status WHERE variable_name = 'ssl_cipher'"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("mariadb")


@pytest.fixture(scope="module")
def url(folder):
    write_certificate(folder / "other.pem")
    with mariadb_server(folder) as url:
        yield url


@pytest.mark.parametrize(("kind", "zone"), [("datetime", "+00:00"), ("timestamp", "-05:00")])
def test_a_table_and_a_query_are_read_by_windows(url, project, kind, zone):
    times = ["2024-01-01 23:30", "2024-01-02 00:00", "2024-02-10 23:30", "2024-02-11 00:00"]
    rows = ", ".join(f"({n}, '{time}')" for n, time in enumerate(times))
    create = f"CREATE TABLE by_{kind} (id int, at {kind} NULL)"
    execute(url, f"SET time_zone = '{zone}'", create, f"INSERT INTO by_{kind} VALUES {rows}")
    project.declare(AT_AND_ID, source={"kind": "sql", "url": url, "table": f"shop.by_{kind}"}, partition=DAILY)
    project.ingest("2024-01-01", "2024-02-10")
    assert project.staged("id", "partition") == [(0, "2024-01-01"), (1, "2024-01-02"), (2, "2024-02-10")]
    query = f"SELECT id + 10 AS id, at FROM by_{kind} WHERE at >= :start AND at < :end"
    project.declare(source={"kind": "sql", "url": url, "query": query}).ingest("2024-01-01", "2024-01-01")
    assert project.staged("id", "partition") == [(10, "2024-01-01"), (11, "2024-01-02"), (12, "2024-02-10")]


def test_types_map_as_documented(url, project):
    execute(
        url,
        "CREATE TABLE kinds (id bigint, price decimal(9, 3), b bit(1), day date, seen timestamp NULL, raw blob, "
        "size enum('s', 'm'), ints json)",
        "INSERT INTO kinds VALUES (9007199254740993, 1.25, 1, '2024-02-29', '2024-01-01 19:00', x'ff00', 'm', '[1,2]')",
    )
    types = {"id": "int", "price": "float", "b": "bool", "day": "date", "seen": "timestamp", "raw": "bytes"}
    types |= {"size": "string", "ints": "list[int]"}
    columns = {name: {"type": kind, "role": "feature" if name == "id" else "ignore"} for name, kind in types.items()}
    project.declare(columns, source={"kind": "sql", "url": url, "table": "kinds"}).ingest()
    seen = datetime(2024, 1, 1, 10, tzinfo=UTC)
    assert project.staged(*types) == [(2**53 + 1, 1.25, True, date(2024, 2, 29), seen, b"\xff\0", "m", [1, 2])]


@pytest.mark.parametrize(("mode", "encrypted"), [("DISABLED", 0), ("REQUIRED", 1), ("verify_ca", 1)])
def test_ssl_mode_decides_on_encryption(url, folder, project, mode, encrypted):
    source = {"kind": "sql", "url": f"{url}?ssl_mode={mode}&ssl_ca={folder}/server.pem", "query": CIPHER}
    project.declare({"id": "int"}, source=source).ingest()
    assert project.staged("id") == [encrypted]


@pytest.mark.parametrize(("mode", "authority"), [("VERIFY_CA", "other"), ("VERIFY_IDENTITY", "server")])
def test_a_certificate_of_another_authority_or_host_is_no_retry(url, folder, project, mode, authority):
    source = {"kind": "sql", "url": f"{url}?ssl_mode={mode}&ssl_ca={folder}/{authority}.pem", "query": CIPHER}
    with pytest.raises(UsageError, match="certificate verify failed"):
        project.declare({"id": "int"}, source=source).ingest()


def test_a_user_with_one_connection_reads_every_window(url, project):
    execute(
        url,
        f"CREATE USER single IDENTIFIED BY '{PASSWORD}' WITH MAX_USER_CONNECTIONS 1",
        "GRANT SELECT ON shop.* TO single",
    )
    query = "SELECT day(:start) AS id, CAST(:start AS datetime) AS at"
    source = {"kind": "sql", "url": url.replace("tester", "single"), "query": query}
    project.declare(AT_AND_ID, source=source, partition=DAILY).ingest("2024-01-01", "2024-01-06")
    assert project.staged("id") == [1, 2, 3, 4, 5, 6]


def test_a_killed_connection_is_retryable_and_the_windows_before_it_are_kept(url, project):
    execute(
        url,
        "CREATE FUNCTION day_or_die(t datetime) RETURNS int "
        "BEGIN IF day(t) = 3 THEN KILL connection_id(); END IF; RETURN day(t); END",
    )
    query = "SELECT day_or_die(:start) AS id, CAST(:start AS datetime) AS at"
    project.declare(AT_AND_ID, source={"kind": "sql", "url": url, "query": query}, partition=DAILY)
    with pytest.raises(RetryableError):
        project.ingest("2024-01-01", "2024-01-06")
    project.ingest("2024-01-01", "2024-01-01")
    assert project.staged("id") == [1, 2]


def test_a_wrong_password_is_no_retry_and_is_not_shown(url, project):
    source = {"kind": "sql", "url": url.replace(PASSWORD, "wrong-one"), "table": "t"}
    with pytest.raises(UsageError, match="Access denied") as raised:
        project.declare({"id": "int"}, source=source).ingest()
    assert "wrong-one" not in str(raised.value)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM (SELECT 1 AS id) a JOIN (SELECT 1 AS id) b",
        "SELECT id FROM (SELECT 1 AS id) a JOIN (SELECT 1 AS id) b",
        "SELECT 1 AS id UNION SELECT 1, 2",
        "SELECT (SELECT 1 UNION SELECT 2) AS id",
    ],
)
def test_a_wrong_query_is_no_outage(url, project, query):
    with pytest.raises(UsageError, match="the warehouse says"):
        project.declare({"id": "int"}, source={"kind": "sql", "url": url, "query": query}).ingest()


def test_a_url_without_a_database_is_no_outage(url, project):
    with pytest.raises(UsageError, match="No database selected"):
        project.declare({"id": "int"}, source={"kind": "sql", "url": url.removesuffix("shop"), "table": "t"}).ingest()
