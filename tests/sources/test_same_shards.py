import shutil

import duckdb
import pandas as pd
import pytest
import sqlalchemy as sa
from deltalake import write_deltalake

from examples.flights_data import data_file
from tests.helpers.flights import flights_spec

pytestmark = pytest.mark.heavy

CSV = {"kind": "csv", "path": "drops", "null_values": ["NA"]}


def shard_bytes(project, source, rows):
    shutil.rmtree(project.root, ignore_errors=True)
    assert project.declare(source=source).run()["rows"]["read"] == rows
    return [(project.dataset / shard["path"]).read_bytes() for shard in project.shards()]


def deliver(project, text):
    """Writes the flights as CSV, and returns them typed and shuffled."""
    text.to_csv(project.drop("a.csv", b""), index=False)
    project.declare(**flights_spec())
    return pd.read_csv(project.folder / "drops/a.csv", parse_dates=["time_hour"]).sample(frac=1, random_state=1)


@pytest.mark.system
def test_the_flights_give_the_same_shard_bytes_from_files_and_warehouses(project, postgres):
    three_days = pd.read_csv(data_file(), dtype=str, keep_default_na=False, nrows=2699)
    flights = deliver(project, three_days)
    flights.to_parquet(project.folder / "a.parquet")
    with duckdb.connect(project.folder / "a.duckdb") as database:
        database.from_df(flights).create("flights")
    url = postgres.new_database()
    flights.to_sql("flights", sa.create_engine(url, poolclass=sa.NullPool), index=False)
    sources = [
        {"kind": "parquet", "path": "a.parquet"},
        {"kind": "sql", "url": "duckdb:///a.duckdb", "table": "flights"},
        {"kind": "sql", "url": url, "table": "public.flights"},
    ]
    first, *others = (shard_bytes(project, source, len(flights)) for source in [CSV, *sources])
    assert len(first) == 9
    assert [shards == first for shards in others] == [True] * 3


@pytest.mark.system
def test_a_month_of_flights_gives_the_same_shard_bytes_from_every_format(project):
    flights = deliver(project, pd.read_csv(data_file(), dtype=str, keep_default_na=False).query("month == '1'"))
    flights.to_json(project.folder / "a.jsonl.gz", orient="records", lines=True, date_format="iso")
    # Excel has no zones, so its times are on the dataset's clock.
    local = flights.assign(time_hour=flights.time_hour.dt.tz_convert("America/New_York").dt.tz_localize(None))
    local.to_excel(project.folder / "a.xlsx", index=False)
    flights.to_parquet(project.folder / "hive", partition_cols=["day", "origin"], index=False)
    write_deltalake(project.folder / "delta", flights.reset_index(drop=True), partition_by=["carrier"])
    paths = {"jsonl": "a.jsonl.gz", "excel": "a.xlsx", "parquet": "hive", "delta": "delta"}
    sources = [{"kind": kind, "path": path} for kind, path in paths.items()]
    first, *others = (shard_bytes(project, source, 27_004) for source in [CSV, *sources])
    assert len(first) == 93
    assert [shards == first for shards in others] == [True] * 4
