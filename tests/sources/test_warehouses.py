import json
import sys
from datetime import UTC, date, datetime, timedelta
from unittest import mock
from zoneinfo import ZoneInfo

import pytest
import sqlalchemy as sa

from shardline import api
from shardline.dataset.dataset import Caller
from shardline.errors import RetryableError, UsageError
from shardline.sources.sql.spans import Placer
from shardline.spec import load_spec
from tests.helpers.house import House
from tests.helpers.servers import PASSWORD, free_port

NEW_YORK = ZoneInfo("America/New_York")
POSTGRES = pytest.param("postgresql", marks=pytest.mark.heavy)
DUCKDB = pytest.param("duckdb", marks=pytest.mark.heavy)
typed = pytest.mark.parametrize("house", [POSTGRES, DUCKDB], indirect=True)
on_postgres = pytest.mark.parametrize("house", [POSTGRES], indirect=True)


@pytest.fixture(params=["sqlite", DUCKDB, POSTGRES])
def house(request, project):
    if request.param == "postgresql":
        return House(project, request.getfixturevalue("postgres").new_database())
    return House(project, f"{request.param}:///{project.folder}/house.db")


def test_lookback_finds_late_rows_and_reads_each_once(house, project):
    house.add(d1=[1], d2=[2], d3=[3])
    house.declare(partition={"lookback": 2})
    project.ingest()
    house.add(d1=[11], d2=[12], d3=[13])
    assert project.ingest()["ingest"]["drops"] == ["2024-01-02", "2024-01-03"]
    assert project.staged("id") == [1, 2, 3, 12, 13]
    assert project.ingest()["ingest"]["staged"] == []


def test_a_gap_closes_once_its_rows_arrive(house, project):
    house.add(d1=[1], d3=[3])
    assert "2024-01-02" in project.ingest()["notes"][0]
    house.add(d2=[2])
    assert project.ingest()["ingest"]["staged"] == ["2024-01-02"]
    assert project.staged("id") == [1, 2, 3]


def test_dated_runs_read_their_days_in_any_order(house, project):
    house.add(d1=[1], d2=[2], d3=[3], d4=[4])
    for day, expected in [("2024-01-03", [3]), ("2024-01-01", [1, 3]), ("2024-01-02", [1, 2, 3])]:
        project.ingest(day, day)
        assert project.staged("id") == expected


def test_a_changed_query_or_added_column_reads_all_again(house, project):
    house.add(d1=[1], d2=[2])
    house.execute("UPDATE events SET extra = '100% a'")
    project.ingest()
    house.declare({"extra": "string"})
    project.ingest()
    assert project.staged("id", "extra") == [(1, "100% a"), (2, "100% a")]
    query = """SELECT id * 10 AS id, "at" FROM events WHERE extra LIKE '100%' AND "at" >= :start AND "at" < :end;"""
    house.declare(query=query)
    project.ingest("2024-01-02", "2024-01-02")
    assert project.staged("id") == [10, 20]


def test_a_row_without_a_time_is_counted(house, project):
    house.add(d1=[1])
    house.execute("INSERT INTO events (id) VALUES (2)")
    assert "no time: 1 row without a usable time went to quarantine." in project.ingest()["notes"]
    assert [row[2] for row in project.quarantined()] == ["at: no usable time"]


def test_names_are_quoted(house, project):
    house.execute("""CREATE TABLE "Odd; table" ("select" int, "a ""b"" %s" text)""")
    house.execute("""INSERT INTO "Odd; table" VALUES (1, '')""")
    source = {"kind": "sql", "url": house.url, "table": "Odd; table"}
    project.declare({"select": "int", "b": {"type": "string", "from": 'a "b" %s'}}, source=source, partition=None)
    project.ingest()
    assert project.staged("select", "b") == [(1, None)]


def test_a_missing_table_is_no_retry(house, project):
    house.declare(table="evnts")
    with pytest.raises(UsageError, match="evnts"):
        project.ingest()


def test_epoch_times_are_bound_as_numbers(house, project):
    house.execute("CREATE TABLE ticks (id int, t int)", "INSERT INTO ticks VALUES (1, 1704153599), (2, 1704153600)")
    column = {"at": {"type": "timestamp", "from": "t", "format": "epoch"}}
    house.declare(column, query="SELECT * FROM ticks WHERE t >= :start AND t < :end")
    project.ingest("2024-01-01", "2024-01-02")
    assert project.staged("id", "partition") == [(1, "2024-01-01"), (2, "2024-01-02")]


@typed
def test_the_specs_zone_decides_and_clock_changes_lose_no_row(house, project):
    if "postgres" in house.url:
        name = sa.make_url(house.url).database
        house.execute(
            f"ALTER DATABASE {name} SET timezone = 'Asia/Tokyo'", f"ALTER DATABASE {name} SET datestyle = dmy"
        )
    house.execute("""INSERT INTO events (id, "at") VALUES (1, '2024-01-01 23:30'), (2, '2024-01-02 00:00')""")
    house.declare(partition={"timezone": NEW_YORK.key})
    project.ingest("2024-01-01", "2024-01-01")
    assert project.staged("at") == [datetime(2024, 1, 1, 23, 30, tzinfo=NEW_YORK)]

    days = [datetime(2024, 3, 9, 12, tzinfo=UTC), datetime(2024, 11, 2, 12, tzinfo=UTC)]
    hours = [day + timedelta(hours=hour) for day in days for hour in range(48)]
    rows = ", ".join(f"({n}, '{hour}')" for n, hour in enumerate(hours))
    house.execute('CREATE TABLE zoned (id int, "at" timestamptz)', f"INSERT INTO zoned VALUES {rows}")
    house.declare(table="zoned", partition={"timezone": NEW_YORK.key})
    for day, length in (("2024-03-10", 23), ("2024-11-03", 25)):
        assert project.ingest(day, day)["ingest"]["rows"]["written"] == length
    project.ingest(allow_shrink=True)  # the first table's day is now empty
    assert project.staged("id", "partition") == [(n, str(h.astimezone(NEW_YORK).date())) for n, h in enumerate(hours)]


@typed
def test_types_map_as_documented(house, project):
    uuid = "123e4567-e89b-12d3-a456-426614174000"
    house.execute(
        "CREATE TABLE kinds (id numeric(20, 2), price numeric(9, 3), x float8, day date, u uuid, b boolean, "
        "raw bytea, ints int[], words text[], doc json, span interval)",
        f"""INSERT INTO kinds VALUES (9007199254740993, 1.250, 'NaN', '2024-02-29', '{uuid}', true, 'ab', ARRAY[1, 2],
        ARRAY['a,"b', 'é'], '{{"k": 1}}', '1 day')""",
        "INSERT INTO kinds (id, ints) VALUES (1, ARRAY[]::int[]), (2, NULL)",
    )
    types = {"id": "int", "price": "float", "x": "float", "day": "date", "u": "string", "b": "bool", "raw": "bytes"}
    types |= {"ints": "list[int]", "words": "list[string]", "doc": "string"}
    columns = {name: {"type": kind, "role": "feature" if name == "id" else "ignore"} for name, kind in types.items()}
    source = {"kind": "sql", "url": house.url, "table": "kinds", "decimal": ",", "thousands": "."}
    project.declare(columns, source=source, partition=None).ingest()
    empty, null, full = project.staged(*types)
    assert full[:-1] == (2**53 + 1, 1.25, None, date(2024, 2, 29), uuid, True, b"ab", [1, 2], ['a,"b', "é"])
    assert json.loads(full[-1]) == {"k": 1}
    assert (empty[7], null[7]) == ([], None)
    with pytest.raises(UsageError, match=r"columns.span: .* has type \w*interval.*cast it in `query`"):
        project.declare(columns | {"span": "float"}).ingest()


@on_postgres
def test_money_is_a_number_and_nan_in_an_array_is_null(house, project):
    query = "SELECT 1200.5::money AS price, 2::money AS shown, '{1,NaN}'::float8[] AS xs, '{NaN}'::text[] AS words"
    types = {"price": "float", "shown": "string", "xs": "list[float]", "words": "list[string]"}
    project.declare(types, source={"kind": "sql", "url": house.url, "query": query}, partition=None).ingest()
    [(price, shown, xs, words)] = project.staged(*types)
    assert (price, shown, xs, words) == (1200.5, "$2.00", [1, None], ["NaN"])


@on_postgres
def test_redshift_is_asked_for_no_more_rows_at_once_than_one_node_gives(house, project):
    import psycopg2.extensions

    sizes = []

    class Cursor(psycopg2.extensions.cursor):
        def fetchmany(self, size):
            sizes.append(size)
            return super().fetchmany(size)

    def with_cursor(dialect, record, arguments, keywords):
        keywords.update({"cursor_factory": Cursor} if dialect.name == "redshift" else {})

    url = f"redshift://{house.url.partition('://')[2]}?sslmode=disable"
    source = {"kind": "sql", "url": url, "query": "SELECT generate_series(1, 3500) AS id"}
    sa.event.listen(sa.Engine, "do_connect", with_cursor)
    try:
        project.declare({"id": "int"}, source=source, partition=None).ingest()
    finally:
        sa.event.remove(sa.Engine, "do_connect", with_cursor)
    assert (project.staged("id"), max(sizes)) == (list(range(1, 3501)), 1000)


@on_postgres
def test_redshift_is_read_without_the_setting_that_it_lacks(house, project, monkeypatch):
    """PostgreSQL stands in for Redshift, and is made to lack that setting too."""

    def execute(dialect, cursor, statement, parameters, context=None):
        cursor.execute(statement.replace("show standard_", "show no.standard_"), parameters)

    house.add(d1=[1], d2=[2])
    monkeypatch.setattr(sa.engine.default.DefaultDialect, "do_execute", execute)
    address = house.url.partition("://")[2]
    house.declare(url=f"postgresql+psycopg2://{address}")
    with pytest.raises(UsageError, match="begin `url` with redshift://"):
        project.ingest()
    house.declare(url=f"redshift://{address}?sslmode=disable")
    project.ingest("2024-01-01", "2024-01-02")
    assert project.staged("id") == [1, 2]


@on_postgres
def test_a_role_with_few_connections_reads_every_window(house, project):
    url = sa.make_url(house.url)
    house.add(d1=[1], d2=[2], d3=[3], d4=[4])
    house.execute(
        f"CREATE ROLE {url.database} LOGIN PASSWORD '{PASSWORD}' CONNECTION LIMIT 2",
        f"GRANT SELECT ON events TO {url.database}",
    )
    query = 'SELECT * FROM events WHERE "at" >= :start AND "at" < :end'
    house.declare(url=url.set(username=url.database).render_as_string(hide_password=False), query=query)
    project.ingest("2024-01-01", "2024-01-04")
    assert project.staged("id") == [1, 2, 3, 4]


@on_postgres
def test_a_result_that_is_left_half_read_raises_its_own_error(house, project, monkeypatch):
    house.add(d1=[1])
    monkeypatch.setattr(Placer, "times", mock.Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        project.ingest("2024-01-01", "2024-01-01")


@on_postgres
def test_a_lost_connection_is_retryable_and_leaves_no_partial_partition(house, project):
    house.execute(
        """INSERT INTO events SELECT n, '2024-01-01', repeat('x', 1000) FROM generate_series(1, 30000) n""",
        "CREATE TABLE outage AS SELECT 25000 AS id",
    )
    query = (
        "SELECT * FROM events WHERE CASE WHEN id = (SELECT id FROM outage) "
        "THEN pg_terminate_backend(pg_backend_pid()) AND pg_sleep(1) IS NULL ELSE true END"
    )
    house.declare({"extra": "string"}, query=query)
    with pytest.raises(RetryableError, match="Run again"):
        project.ingest("2024-01-01", "2024-01-01")
    assert project.states() == {}
    house.execute("DELETE FROM outage")
    assert project.ingest("2024-01-01", "2024-01-01")["ingest"]["rows"]["written"] == 30000


@typed
def test_a_query_that_fails_on_a_row_is_no_retry(house, project):
    house.add(d1=[1])
    house.execute("UPDATE events SET extra = 'seven'")
    house.declare(query='SELECT extra::int AS id, "at" FROM events WHERE "at" >= :start::date')
    with pytest.raises(UsageError, match="seven"):
        project.ingest()


@on_postgres
def test_a_password_may_hold_anything_and_is_never_shown(house, project, monkeypatch):
    password, url = "p@ss:/?#%41 '${X}\\", sa.make_url(house.url)
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        quoted = password.replace("'", "''")
        connection.connection.execute(f"CREATE ROLE {url.database} LOGIN SUPERUSER PASSWORD '{quoted}'")
    house.add(d1=[1])
    house.declare(url=f"postgresql://{url.database}:${{SECRET}}@127.0.0.1:{url.port}/{url.database}")
    monkeypatch.setenv("SECRET", "wrong-one")
    with pytest.raises(UsageError, match="authentication failed") as raised:
        project.ingest()
    assert "wrong-one" not in str(raised.value)
    monkeypatch.setenv("SECRET", password)
    project.ingest()
    assert project.staged("id") == [1]
    assert not any(b"p@ss" in file.read_bytes() for file in project.root.rglob("*") if file.is_file())


def test_a_url_that_airflow_resolved_is_used_as_it_is(project):
    house = House(project, f"sqlite:///{project.folder}/${{HOME}}.db")
    house.add(d1=[1])
    spec = load_spec(project.declare(source={"kind": "sql", "connection": "house", "table": "events"}).spec)
    resolved = spec.model_copy(update={"source": spec.source.model_copy(update={"url": house.url})})
    api.ingest(resolved, Caller(project.location), api.Dates())
    assert project.staged("id") == [1]


@pytest.mark.parametrize("scheme", ["postgres", "mysql"])
def test_a_server_that_is_down_is_retryable(project, scheme):
    url = f"{scheme}://me:{PASSWORD}@127.0.0.1:{free_port()}/db"
    with pytest.raises(RetryableError) as raised:
        project.declare({"id": "int"}, source={"kind": "sql", "url": url, "table": "t"}).ingest()
    assert PASSWORD not in str(raised.value)


def test_a_missing_driver_prints_its_install_command(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "pymysql", None)
    with pytest.raises(UsageError, match=r"pip install '\.\[mysql\]'"):
        project.declare({"id": "int"}, source={"kind": "sql", "url": "mariadb://127.0.0.1/db", "table": "t"}).ingest()
