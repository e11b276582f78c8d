import json
import sqlite3
from contextlib import closing

import pytest

from shardline.errors import UsageError
from shardline.sources.kinds import source_name
from shardline.spec import load_spec
from tests.helpers import servers
from tests.helpers.lookups import Trips
from tests.helpers.project import DAILY, expectation


@pytest.fixture
def events(tmp_path, monkeypatch):
    file = tmp_path / "events.jsonl"
    for key, value in {"TYPE": "file", "LOG_FILE_PATH": file, "APPEND": "true"}.items():
        monkeypatch.setenv(f"OPENLINEAGE__TRANSPORT__{key}", str(value))
    return lambda: [json.loads(line) for line in file.read_text().splitlines()]


@pytest.mark.heavy
def test_a_release_is_described_with_schema_version_columns_and_quality(project, events):
    columns = {
        "at": {"type": "date", "role": "ignore"},
        "x": {"type": "int", "from": "The X"},
        "y": {"type": "int", "role": "ignore"},
        "total": {"type": "int", "expr": "x + \"y\" + length('at')", "role": "ignore"},
        "big": {"type": "int", "expr": "TOTAL > 5", "role": "label"},
    }
    project.declare(columns, partition=DAILY).expect(
        expectation("column_values_to_not_be_null", column="x"),
        expectation("column_values_to_be_between", "warning", column="y", max_value=2),
    )
    project.drop("a.csv", "at,The X,y", "2024-01-01,1,2", "2024-01-02,3,4")
    project.run()
    project.run()

    start, done, _, idle = events()
    assert [start["eventType"], done["eventType"]] == ["START", "COMPLETE"]
    assert start["run"]["runId"] == done["run"]["runId"] != idle["run"]["runId"]
    assert (done["job"]["name"], idle["outputs"]) == ("data.run", [])
    (source,), (release,) = done["inputs"], done["outputs"]
    assert (source["namespace"], source["name"]) == ("file", str(project.folder / "drops"))
    assert (release["name"], release["facets"]["version"]["datasetVersion"]) == (str(project.dataset), "1")
    assert {f["name"]: f["type"] for f in release["facets"]["schema"]["fields"]} == {"x": "int64", "big": "int64"}
    lineage = release["facets"]["columnLineage"]["fields"]
    origins = {name: [origin["field"] for origin in field["inputFields"]] for name, field in lineage.items()}
    assert origins == {"x": ["The X"], "big": ["The X", "y"]}
    quality = source["inputFacets"]
    assert [(a["column"], a["success"], a["severity"]) for a in quality["dataQualityAssertions"]["assertions"]] == [
        ("The X", True, "error"),
        ("y", False, "warn"),
    ]
    assert quality["dataQualityMetrics"]["rowCount"] == release["outputFacets"]["outputStatistics"]["rowCount"] == 2


def test_a_failed_run_says_why(project, events):
    with closing(sqlite3.connect(project.folder / "w.db")) as warehouse:
        warehouse.execute("CREATE TABLE t (x int)")
    project.declare({"x": "int"}, source={"kind": "sql", "url": "sqlite:///w.db", "table": "missing"})
    with pytest.raises(UsageError):
        project.ingest()
    _, failed = events()
    assert (failed["eventType"], failed["inputs"][0]["name"]) == ("FAIL", "missing")
    assert "no such table" in failed["run"]["facets"]["errorMessage"]["message"]


@pytest.mark.heavy
def test_a_warehouse_is_named_without_its_login(project, events, postgres):
    url = postgres.new_database()
    project.declare({"x": "int"}, source={"kind": "sql", "url": url, "query": "SELECT 1 AS x"}).ingest()
    source = events()[1]["inputs"][0]
    assert source["namespace"] == f"postgres://127.0.0.1:{postgres.port}"
    assert servers.PASSWORD not in json.dumps(events())


@pytest.mark.parametrize(
    ("url", "table", "name"),
    [
        ("mysql://me:pw@db/shop", "orders", ("mysql://db:3306", "shop.orders")),
        ("mariadb://db:1/shop", "sales.orders", ("mysql://db:1", "sales.orders")),
        ("postgresql://db/shop", "shop.sales.orders", ("postgres://db:5432", "shop.sales.orders")),
        ("snowflake://org-acct/shop/public", "sales.orders", ("snowflake://org-acct", "shop.sales.orders")),
        ("bigquery://p/shop", "sales.orders", ("bigquery", "p.sales.orders")),
        (
            "redshift://c.x1.eu-west-1.redshift.amazonaws.com/shop",
            "t",
            ("redshift://c.eu-west-1:5439", "shop.public.t"),
        ),
    ],
)
def test_tables_are_named_by_the_naming_rules(project, url, table, name):
    project.declare({"x": "int"}, source={"kind": "sql", "url": url, "table": table})
    assert source_name(load_spec(project.spec)) == name


def test_a_transport_that_fails_leaves_a_note(project, events, monkeypatch):
    monkeypatch.setenv("OPENLINEAGE__TRANSPORT__TYPE", "no_such_transport")
    project.declare({"x": "int"}).drop("a.csv", "x", "1")
    (note,) = project.ingest()["notes"]
    assert (note.startswith("No OpenLineage event was sent"), project.staged("x")) == (True, [1])


def test_without_a_transport_the_client_is_not_imported(project):
    project.declare({"x": "int"}).drop("a.csv", "x", "1")
    result = project.cli("ingest", project.spec, watch=["openlineage.client", "sqlalchemy"])
    assert (result.returncode, result.imported) == (0, {"sqlalchemy"})


@pytest.mark.heavy
def test_each_lookup_is_an_input_of_the_columns_that_it_gives(project, events):
    Trips(project).declare({"gust": {"type": "float", "expr": "wind * 2"}}).run()
    done = events()[1]
    inputs = {source["name"].rpartition("/")[2]: source["facets"]["schema"]["fields"] for source in done["inputs"]}
    assert list(inputs) == ["drops", "planes", "weather"]
    assert {field["name"] for field in inputs["weather"]} == {"city", "seen", "wind"}
    origins = done["outputs"][0]["facets"]["columnLineage"]["fields"]["gust"]["inputFields"]
    assert [(o["name"].rpartition("/")[2], o["field"], o["transformations"][0]["subtype"]) for o in origins] == [
        ("weather", "wind", "TRANSFORMATION"),
        ("drops", "at", "JOIN"),
        ("drops", "city", "JOIN"),
    ]


@pytest.mark.heavy
def test_an_aggregate_comes_from_the_column_that_it_sums_up(project, events):
    project.drop("a.csv", "at,amount", "2024-01-01T10:00,5")
    spent = {"type": "float", "lookup": "past", "aggregate": "sum", "from": "amount", "over": "7d"}
    past = {"source": "self", "as_of": {"column": "at"}}
    columns = {"at": "timestamp", "amount": "float", "spent": spent}
    project.declare(columns, partition=DAILY, lookups={"past": past}).run()
    origin = events()[1]["outputs"][0]["facets"]["columnLineage"]["fields"]["spent"]["inputFields"][0]
    [step] = origin["transformations"]
    assert (origin["field"], step["subtype"], step["description"]) == ("amount", "AGGREGATION", "sum over 7d")
