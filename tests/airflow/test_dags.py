"""The DAGs, run by Airflow without a scheduler. test_running.py has those that need one."""

import json
import multiprocessing
import sqlite3
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from datetime import UTC, date, datetime, timedelta

import pytest
import sqlalchemy as sa

from tests.helpers import airflow_process, servers
from tests.helpers.project import AT_AND_ID, DAILY, HEAVY, REPOSITORY, Project

pytestmark = pytest.mark.heavy

SPAWN = multiprocessing.get_context("spawn")
COLUMNS = {"at": {"type": "timestamp", "role": "ignore"}, "x": "int"}
NIGHTLY = "0 2 * * *"


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    with ProcessPoolExecutor(1, SPAWN, airflow_process.start, [tmp_path_factory.mktemp("airflow")]) as process:
        yield lambda function, *arguments, **keywords: process.submit(function, *arguments, **keywords).result()


@pytest.fixture
def run(ask, project):
    def run(half, connection=None, **arguments):
        environment = {"SHARDLINE_ROOT": str(project.root), "AIRFLOW_CONN_SHOP": json.dumps(connection or {})}
        return ask(airflow_process.run, project.spec, half, environment, **arguments)

    return run


def night_after(day):
    """The logical date whose interval is the scheduled run's of that January day."""
    return datetime(2024, 1, day + 1, 2, tzinfo=UTC)


def catalog_rows(project, query):
    with closing(sqlite3.connect(project.root / "catalog.sqlite", isolation_level=None)) as catalog:
        return catalog.execute(query).fetchall()


def test_fifty_specs_parse_lightly_and_broken_ones_leave_the_rest_alone(tmp_path):
    sql = {"kind": "sql", "url": "sqlite:///warehouse.db", "table": "t"}
    for number in range(50):
        project = Project(tmp_path / "specs")
        project.spec = project.folder / f"d{number}.yaml"
        project.declare(COLUMNS, name=f"d{number}", schedule=NIGHTLY, partition=DAILY | {"start": "2024-01-01"})
        project.declare(**[{}, {"source": sql}, {"source": {"kind": "parquet", "path": "p"}}][number % 3])
    good = project.spec.read_text()
    (project.folder / "typo.yaml").write_text(good.replace("columns", "colums"))
    (project.folder / "cron.yml").write_text(good.replace("d49", "other").replace(NIGHTLY, "nightly"))
    (project.folder / "twin.yaml").write_text(good)
    (project.folder / ".#d1.yaml").write_text("an editor's lock")
    environment = {"AIRFLOW_HOME": tmp_path / "home", "SHARDLINE_SPECS": project.folder, "SHARDLINE_ROOT": project.root}
    with ProcessPoolExecutor(1, SPAWN) as process:
        found = process.submit(
            airflow_process.parse, REPOSITORY / "dags", {k: str(v) for k, v in environment.items()}
        ).result()

    assert found.files == {f"d{n}_{half}": "shardline_dags.py" for n in range(50) for half in ("ingest", "publish")}
    ((file, text),) = found.errors.items()
    assert file == "shardline_spec_errors.py"
    assert "Did you mean 'columns'?" in text
    assert "cron.yml: schedule: 'nightly' is no cron expression" in text
    assert "twin.yaml: name: d49.yaml has the same one" in text
    assert ".#d1" not in text
    assert not found.modules & {
        *HEAVY,
        "tensorflow_transform",
        "openlineage",
        "shardline.api",
        "shardline.dataset",
        "shardline.catalog",
    }
    assert found.connections == []
    assert not project.root.exists()


@pytest.mark.parametrize("schedule", [NIGHTLY, "0 0 * * *", "30 1 * * *", "30 2 * * *"])
@pytest.mark.parametrize("first", [date(2024, 3, 7), date(2024, 10, 31)], ids=["spring", "autumn"])
def test_across_daylight_saving_each_run_covers_the_day_of_its_logical_date(ask, project, schedule, first):
    project.declare(COLUMNS, schedule=schedule, partition=DAILY | {"timezone": "America/New_York"})
    start = datetime(first.year, first.month, first.day, 3, tzinfo=UTC)  # late in the evening before
    days = [(first + timedelta(n)).isoformat() for n in range(7)]
    assert ask(airflow_process.scheduled_partitions, project.spec, start, start + timedelta(7)) == [
        (d, [d]) for d in days
    ]


def test_a_run_covers_the_partitions_that_end_in_its_interval(ask, project):
    def covered(schedule, grain, first, last):
        project.declare(COLUMNS, schedule=schedule, partition=DAILY | {"grain": grain, "timezone": "America/New_York"})
        moments = (datetime(2024, *day, tzinfo=UTC) for day in (first, last))
        return [names for _, names in ask(airflow_process.scheduled_partitions, project.spec, *moments)]

    assert [len(names) for names in covered("@daily", "hour", (3, 9), (3, 12))] == [24, 23, 24]
    assert [len(names) for names in covered("@daily", "hour", (11, 2), (11, 5))] == [24, 25, 24]
    assert covered(NIGHTLY, "month", (1, 30), (2, 2)) == [[], ["2024-01"], []]
    assert covered("0 2 * * 1", "day", (1, 1), (1, 2)) == [[f"2024-01-0{day}" for day in range(1, 8)]]


@pytest.mark.system
def test_dated_manual_and_dateless_runs_read_a_warehouse_by_its_connection(run, project, postgres):
    url, first = sa.make_url(postgres.new_database()), datetime.now(UTC).date() - timedelta(6)
    days = [(first + timedelta(n)).isoformat() for n in range(7)]
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as warehouse:
        warehouse.exec_driver_sql("CREATE TABLE t (at timestamptz, x int)")
        warehouse.exec_driver_sql("INSERT INTO t VALUES (%s, %s)", [(f"{day} 12:00Z", n) for n, day in enumerate(days)])
    source = {"kind": "sql", "connection": "shop", "table": "t"}
    project.declare(COLUMNS, source=source, schedule=NIGHTLY, partition=DAILY | {"start": days[0]})
    login = {"host": url.host, "port": url.port, "login": url.username, "password": url.password}
    shop = {"conn_type": "postgres", "schema": url.database, "extra": {"sslmode": "disable"}} | login

    def after(**arguments):
        done = run("ingest", shop, **arguments)
        assert set(done.states.values()) == {"success"}
        return project.staged("x")

    early = run("ingest", shop, logical_date=datetime.fromisoformat(f"{first - timedelta(9)}T09:00Z"))
    assert f"not asked for {first - timedelta(10)}, since `partition.start` is {first}." in " ".join(early.infos)
    assert after(logical_date=datetime.fromisoformat(f"{days[2]}T09:00Z")) == [1]  # the last whole interval
    form = {"start": days[3], "end": days[4]}
    assert after(logical_date=datetime.fromisoformat(f"{days[1]}T09:00Z"), run_conf=form) == [1, 3, 4]
    assert after(run_conf={"end": days[0]}) == [0, 1, 3, 4]
    assert after() == [0, 1, 2, 3, 4, 5]  # today has not ended
    run("ingest", shop | {"password": "wrong"})
    ((error,),) = catalog_rows(project, "SELECT error FROM shardline_runs WHERE status = 'failed'")
    assert error.endswith("Check the Connection 'shop' under Admin > Connections, and `table` or `query`.")
    assert not any(servers.PASSWORD.encode() in file.read_bytes() for file in project.root.rglob("*.*"))


def test_only_a_fault_that_may_pass_is_retried(run, project):
    partition = DAILY | {"start": "2024-01-01"}
    project.declare(COLUMNS, source={"kind": "sql", "connection": "shop", "table": "t"}, partition=partition)
    down = run("ingest", {"conn_type": "postgres", "host": "127.0.0.1", "port": servers.free_port()})
    assert (down.states["extract"], down.tries["extract"]) == ("failed", 2)
    project.declare(source={"kind": "sql", "connection": "unknown", "table": "t"})
    wrong = run("ingest")
    assert (wrong.states["extract"], wrong.tries["extract"], wrong.events) == ("failed", 1, [])


def test_a_task_that_hangs_times_out_and_is_retried(run, project, postgres):
    url = postgres.new_database()
    project.declare({"x": "int"}, source={"kind": "sql", "url": url, "query": "SELECT 1 AS x FROM t"})
    with sa.create_engine(url, poolclass=sa.NullPool).connect() as warehouse:
        warehouse.exec_driver_sql("CREATE TABLE t (x int); COMMIT; BEGIN; LOCK TABLE t")
        done = run("ingest", seconds=4)
    assert (done.states["extract"], done.tries["extract"]) == ("failed", 2)
    assert set(catalog_rows(project, "SELECT status, error FROM shardline_runs")) == {("failed", "AirflowTaskTimeout")}


@pytest.mark.system
def test_a_task_that_hangs_in_a_native_driver_is_killed(project, postgres, tmp_path_factory):
    source = {"kind": "sql", "url": postgres.new_database(), "query": "SELECT 1 AS x FROM pg_sleep(90)"}
    project.declare({"x": "int"}, source=source)
    with ProcessPoolExecutor(1, SPAWN, airflow_process.start, [tmp_path_factory.mktemp("airflow")]) as process:
        done = process.submit(
            airflow_process.run_without_grace, project.spec, "ingest", {"SHARDLINE_ROOT": str(project.root)}, 15
        )
        assert isinstance(done.exception(), BrokenProcessPool)
    assert catalog_rows(project, "SELECT command, status FROM shardline_runs") == [("extract", "running")]


def test_a_blocked_day_is_red_where_it_is_covered_or_comes_late(run, project):
    project.declare(COLUMNS, schedule=NIGHTLY, partition=DAILY)
    project.drop("1.csv", "at,x", "2024-01-01,1")
    project.drop("2.csv", "at,x", "2024-01-02,bad", "2024-01-02,2")
    for night, state in [(3, "failed"), (4, "success"), (2, "failed")]:  # the first finds the file
        done = run("ingest", logical_date=night_after(night))
        assert (done.states["check"], done.tries["check"], done.states["validate"]) == (state, 1, "success")
        assert [asset for asset, _ in done.events] == ["shardline://data/staged"]
        assert done.problems == {"blocked": ["2024-01-02"] * (state == "failed"), "refused": []}
    assert project.staged("x") == [1]
    assert done.warnings == [
        "Blocked 2024-01-02, after reading 2 rows.",
        "2024-01-02: x: not a valid int. Failed: 1 of 2 rows.",
        "    drops/2.csv:2: 'bad'",
    ]


def test_an_anomaly_is_logged_and_the_form_accepts_it(run, project):
    project.declare(AT_AND_ID, partition=DAILY, anomalies="block")
    for day, rows in enumerate([100, 100, 100, 10], 1):
        project.day(day, rows)
    blocked = run("ingest")
    assert blocked.states["check"] == "failed"
    assert "Anomaly in 2024-01-04: it has 10 rows, against the usual 100." in blocked.warnings
    assert blocked.errors[-1].endswith('or trigger data_ingest with 2024-01-04 in "Accept anomalies".')
    assert run("ingest", run_conf={"accept": "2024-01-04"}).states["check"] == "success"
    assert len(project.staged("id")) == 310


def test_a_held_release_is_red_without_retries_until_the_form_allows_it(run, project):
    project.declare(AT_AND_ID, partition=DAILY).day(1, 100)
    project.run()
    project.declare(AT_AND_ID | {"x": "int"}).drop("new.csv", "at,id,x", "2024-01-02,1,1")
    project.ingest()
    held = run("publish")
    assert (held.states["commit"], held.tries["commit"], project.manifest()["version"]) == ("failed", 1, 1)
    assert run("publish", run_conf={"allow_shrink": True}).states["commit"] == "success"
    assert project.manifest()["version"] == 2


def test_releases_are_announced_at_least_once_and_only_releases(run, project):
    def announced(done):
        assert {asset for asset, _ in done.events} <= {"shardline://data"}
        assert all(e["manifest"] == f"{project.dataset}/releases/{e['version']:06d}.json" for _, e in done.events)
        return sorted(event["version"] for _, event in done.events)

    columns = COLUMNS | {"x": {"type": "int", "transform": "zscore"}}
    project.declare(columns, partition=DAILY, refit="never", retention={"releases": 2, "grace_days": 0})
    project.drop("1.csv", "at,x", "2024-01-01,1", "2024-01-01,3")
    ingested, first = run("ingest"), run("publish")
    assert (announced(first), set(first.states.values())) == ([1], {"success"})
    assert set(catalog_rows(project, "SELECT dag_id, dag_run_id FROM shardline_runs")) == {
        ("data_ingest", ingested.id),
        ("data_publish", first.id),
    }

    idle = run("publish")
    assert (announced(idle), idle.states["announce"], idle.states["apply_retention"]) == ([], "skipped", "success")

    # As if the run had died between its event and the note of it.
    catalog_rows(project, "UPDATE shardline_releases SET announced = false")
    project.drop("2.csv", "at,x", "2024-01-02,50")
    project.ingest()
    assert announced(run("publish")) == [1, 2]

    assert announced(run("publish", run_conf={"refit": True})) == [3]
    assert project.manifest(3)["transform"] != project.manifest(2)["transform"]
    assert sorted(file.stem for file in project.dataset.glob("releases/*")) == ["000002", "000003"]


@pytest.mark.parametrize(
    ("counts", "waited", "waits"),
    [
        ([(0, 0)], 0, False),
        ([(5, 1)], 3000, True),
        ([(5, 1)], 3700, False),
        ([(5, 0), (4, 1)], 0, True),  # between two runs of a backfill
        ([(5, 0), (4, 0)], 0, True),
        ([(5, 0), (5, 0)], 0, False),  # paused
    ],
)
def test_the_wait_is_bounded(ask, counts, waited, waits):
    assert ask(airflow_process.waits, counts, waited) is waits


@pytest.mark.parametrize(
    ("fields", "url"),
    [
        (
            {"conn_type": "mysql", "host": "db", "login": "me", "password": "p@/${x}", "schema": "shop", "port": 1},
            "mysql://me:p%40%2F%24%7Bx%7D@db:1/shop",
        ),
        ({"conn_type": "sqlite", "host": "/data/w.db"}, "sqlite:////data/w.db"),
        (
            {"conn_type": "postgres", "host": "db", "extra": '{"cursor": "dictcursor", "sslmode": "require"}'},
            "postgresql://db?sslmode=require",
        ),
        (
            {"conn_type": "snowflake", "schema": "s", "extra": '{"account": "a", "database": "d", "warehouse": "w"}'},
            "snowflake://a/d/s?warehouse=w",
        ),
        ({"conn_type": "generic", "host": "p", "extra": '{"sqlalchemy_scheme": "bigquery"}'}, "bigquery://p"),
        ({"conn_type": "postgres", "host": "db", "extra": '{"redshift": true}'}, "redshift://db"),
        (
            {
                "conn_type": "snowflake",
                "login": "me",
                "password": "phrase",
                "host": "a",
                "extra": '{"private_key_content": "a+/="}',
            },
            "snowflake://me:phrase@a?private_key=a%2B%2F%3D",
        ),
        (
            {"conn_type": "snowflake", "host": "a", "extra": '{"private_key_file": "k.p8", "private_key_content": ""}'},
            "snowflake://a?private_key_file=k.p8",
        ),
        (
            {"conn_type": "mysql", "host": "db", "extra": '{"client": "mysqlclient", "ssl": {"ca": "ca.pem"}}'},
            "mysql://db?ssl_ca=ca.pem&ssl_mode=VERIFY_CA",
        ),
        (
            {"conn_type": "mysql", "host": "db", "extra": r'{"ssl": "{\"cert\": \"me.pem\"}"}'},
            "mysql://db?ssl_cert=me.pem&ssl_mode=REQUIRED",
        ),
        (
            {"conn_type": "mysql", "host": "db", "extra": '{"ssl": {"ca": "ca.pem"}, "ssl_mode": "VERIFY_IDENTITY"}'},
            "mysql://db?ssl_ca=ca.pem&ssl_mode=VERIFY_IDENTITY",
        ),
    ],
)
def test_connections_become_urls(ask, fields, url):
    assert sa.make_url(ask(airflow_process.url_of, **fields)) == sa.make_url(url)
