"""A typed value has one text, and rows that an earlier version has split by another text stay in place."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardline.columns import parse
from shardline.dataset import split_columns, status
from shardline.sources.parquet import ParquetCopies
from shardline.sources.sql import client, warehouse

LARGE = [*(float(2**34 + n * 2**12) for n in range(60)), 7.0, 1.5, 1e-7]
DECIMALS = pa.array([Decimal(n) / 4 for n in range(60)], pa.decimal128(38, 9))
TIMES = [datetime(2024, 1, 1, tzinfo=UTC) + timedelta(seconds=n / 2) for n in range(60)]


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("kind", "users", "hashed", "old", "new"),
    [
        ("parquet", pa.array(LARGE), ["user"], "1.7179869184e+10", "17179869184"),
        ("parquet", pa.array(LARGE, pa.float32()), "all", "1.717987e+10", "17179869184"),
        ("parquet", DECIMALS, ["user"], "0E-9", "0"),
        (
            "parquet",
            pa.array(TIMES, pa.timestamp("ms", "Asia/Tokyo")),
            ["user"],
            "2024-01-01 09:00:00.000+0900",
            "2024-01-01 00:00:00Z",
        ),
        ("sql", DECIMALS, ["user"], "0E-9", "0"),
        ("sql", pa.array(LARGE), ["user"], "1.7179869184e+10", "17179869184"),
    ],
)
def test_no_row_changes_its_split_with_its_text(project, monkeypatch, kind, users, hashed, old, new):
    rows = pa.table({"user": users, "n": range(len(users))})
    pq.write_table(rows, project.drop("a.parquet", b""))
    with duckdb.connect(project.folder / "a.duckdb") as database:
        database.from_arrow(rows).create("rows")
    source = {"parquet": {"path": "drops"}, "sql": {"url": "duckdb:///a.duckdb", "table": "rows"}}[kind]
    split = {"hash": hashed, "weights": {"train": 1, "test": 1}}
    project.declare({"user": "string", "n": "int"}, source={"kind": kind} | source, split=split)
    with monkeypatch.context() as earlier:
        for module in (parse, client):
            earlier.setattr(module, "as_text", lambda values: values.cast(pa.string()))
        earlier.setattr(warehouse, "shortest_numbers", lambda texts: texts)
        earlier.setattr(ParquetCopies, "_corrections", ())
        for module in (split_columns, status):
            earlier.setattr(module, "hashed_spellings", lambda spec, dataset: None)
        project.run()
    before = project.staged("n", "split")
    assert project.staged("n", "user")[0][1] == old

    project.run()
    assert (project.staged("n", "split"), project.staged("n", "user")[0][1]) == (before, new)


@pytest.mark.heavy
def test_a_new_dataset_splits_an_id_alike_in_every_file_and_type(project):
    users, staged = [2**34 + n for n in range(40)], []
    split = {"hash": ["user"], "weights": {"train": 1, "test": 1}}
    project.declare({"user": "string", "n": "int"}, source={"kind": "parquet", "path": "drops"}, split=split)
    for n, kind in enumerate(["float64", "int64"]):
        pq.write_table(pa.table({"user": pa.array(users, kind), "n": [n] * 40}), project.drop(f"{n}.parquet", b""))
        project.run()
        staged.append(project.staged("user", "split"))
    assert staged[1] == sorted(staged[0] * 2)
