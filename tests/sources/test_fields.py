"""`from: address.city`, in each kind of source that can hold fields."""

import json
import sqlite3
from datetime import UTC, datetime

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from shardline import api
from shardline.dataset.dataset import Caller
from shardline.spec import load_spec
from tests.helpers.tables import write_parquet

HOMES = [{"City": "Oslo", "geo": {"lat": 59.9}}, {"City": None, "geo": None}, None]
COLUMNS = {
    "id": "int",
    "city": {"type": "string", "from": "home.city"},
    "lat": {"type": "double", "from": "home.geo.lat"},
}
VALUES = [(0, "Oslo", 59.9), (1, None, None), (2, None, None)]
TEXTS = [home and json.dumps(home) for home in HOMES]
PARQUET = {"kind": "parquet", "path": "a.parquet"}


@pytest.mark.parametrize("kind", ["struct", "map", "json in parquet", "json in delta", "csv", "sqlite", "duckdb"])
def test_a_dotted_name_reads_a_field(project, kind):
    frame, source, columns = pd.DataFrame({"id": range(3), "home": TEXTS}), PARQUET, dict(COLUMNS)
    structs = pq.read_table(write_parquet(project.folder / "a.parquet", id=range(3), home=HOMES))
    if kind == "json in parquet":
        frame.to_parquet(project.folder / "a.parquet")
    elif kind == "map":
        cities = pa.array([[("City", "Oslo")], [], None], pa.map_(pa.string(), pa.string()))
        places = pa.array([[("geo", {"lat": 59.9})], [], None], pa.map_(pa.string(), pa.struct({"lat": "double"})))
        write_parquet(project.folder / "a.parquet", id=range(3), home=cities, other=places)
        columns["lat"] = {"type": "double", "from": "other.geo.lat"}
    elif kind == "json in delta":
        write_deltalake(project.folder / "t", frame)
        source = {"kind": "delta", "path": "t"}
    elif kind == "csv":
        frame.to_csv(project.folder / "a.csv")
        source = {"kind": "csv", "path": "a.csv"}
    elif kind == "sqlite":
        frame.to_sql("t", sqlite3.connect(project.folder / "a.db"))
        source = {"kind": "sql", "url": "sqlite:///a.db", "table": "t"}
    elif kind == "duckdb":
        with duckdb.connect(project.folder / "a.db") as database:
            database.from_arrow(structs).create("t")
        source = {"kind": "sql", "url": "duckdb:///a.db", "table": "t"}
    project.declare(columns, source=source).ingest()
    assert project.staged(*COLUMNS) == VALUES
    refused = project.declare(columns | {"zip": {"type": "string", "from": "home.cit"}}).ingest()["problems"]
    assert "no column 'home.cit'. Did you mean 'home.City'" in refused[0]


def test_dicts_in_a_dataframe_have_fields(project):
    spec = load_spec(project.declare(COLUMNS).spec, pd.DataFrame({"id": range(3), "home": HOMES}))
    api.ingest(spec, Caller(project.location), api.Dates())
    assert project.staged(*COLUMNS) == VALUES


def test_a_column_of_that_very_name_wins_and_plain_text_has_no_fields(project):
    write_parquet(project.folder / "a.parquet", **{"home": HOMES[:1], "home.city": ["Bergen"], "name": ["Ada"]})
    first = {"type": "string", "from": "name.first"}
    project.declare({"city": COLUMNS["city"], "first": first | {"optional": True}}, source=PARQUET).ingest()
    assert project.staged("city", "first") == [("Bergen", None)]
    project.declare({"first": first}).ingest()
    assert project.quarantined() == [("a.parquet", 1, "first: name is not a JSON object", "Ada")]


def test_maps_lists_of_structs_and_int96_fields(project):
    noon = datetime(2024, 1, 1, 12)
    table = {
        "tags": pa.array([[("os", "mac")]], pa.map_(pa.string(), pa.string())),
        "items": [[{"price": 1.5}, {"price": 2.0}]],
        "event": [{"at": noon}],
    }
    pq.write_table(pa.table(table), project.folder / "a.parquet", use_deprecated_int96_timestamps=True)
    kinds = {"tags.os": "string", "items.price": "list[float]", "event.at": "timestamp"}
    partition = {"column": "event.at", "grain": "day", "timezone": "Asia/Tokyo"}
    project.declare(kinds, source=PARQUET, partition=partition).ingest()
    assert project.staged(*kinds) == [("mac", [1.5, 2.0], noon.replace(tzinfo=UTC))]
    refused = project.declare({"event": "string"}, partition=None).ingest()["problems"]
    assert "Name one of its fields, as in `from: event.at`" in refused[0]
