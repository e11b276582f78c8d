import shutil

import duckdb
import pandas as pd
import pytest
import sqlalchemy as sa

from examples.flights_data import data_file
from tests.helpers.flights import flights_spec

pytestmark = pytest.mark.heavy


def test_the_flights_give_the_same_shard_bytes_from_every_source(project, postgres):
    text = pd.read_csv(data_file(), dtype=str, keep_default_na=False, nrows=2699)  # the first three days
    text.to_csv(project.drop("a.csv", b""), index=False)
    flights = pd.read_csv(project.folder / "drops/a.csv", parse_dates=["time_hour"]).sample(frac=1, random_state=1)
    flights.to_parquet(project.folder / "a.parquet")
    with duckdb.connect(project.folder / "a.duckdb") as database:
        database.from_df(flights).create("flights")
    url = postgres.new_database()
    flights.to_sql("flights", sa.create_engine(url, poolclass=sa.NullPool), index=False)
    project.declare(**flights_spec())
    sources = [
        {"kind": "csv", "path": "drops", "null_values": ["NA"]},
        {"kind": "parquet", "path": "a.parquet"},
        {"kind": "sql", "url": "duckdb:///a.duckdb", "table": "flights"},
        {"kind": "sql", "url": url, "table": "public.flights"},
    ]
    found = []
    for source in sources:
        shutil.rmtree(project.root, ignore_errors=True)
        assert project.declare(source=source).run()["rows"]["read"] == len(flights)
        found.append([(project.dataset / shard["path"]).read_bytes() for shard in project.shards()])
    assert len(found[0]) == 9
    assert all(shards == found[0] for shards in found)
