"""The other ways in, each at two sizes and beside a build from CSV: a warehouse, Airflow, `apply`, `erase`, images."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import psycopg

from benchmarks import tables
from benchmarks.erasing import erase
from benchmarks.images import SPEC, write_photos
from benchmarks.measure import Cost, Ratios, build, dataset, heading, python, require, shard_bytes, show
from examples.private_postgres import Postgres, find_binaries, private_postgres

_SQL_TYPES = {"float": "double precision", "string": "text", "int": "bigint"}


def interfaces(folder: Path, times: int) -> Ratios:
    heading("Other ways in")
    if (binaries := find_binaries()) is None:
        raise SystemExit("PostgreSQL's initdb is not installed.")
    ratios = {}
    with private_postgres(binaries, "reader", "unused") as server:
        for copies in (max(times // 10, 1), times):
            rows = tables.write_flights(table := folder / f"{copies}/table.csv", copies)
            spec = tables.write_spec(table.parent, "ours", table.name)
            show(f"a build from CSV, {rows:,} rows", plain := build(spec))
            for label, cost in _other_ways(spec, table, rows, server):
                show(f"{label}, {rows:,} rows", cost)
                ratios[f"{label}, {rows:,} rows: CPU time over a build's"] = f"{cost.cpu / plain.cpu:.2f}"
    for count in (50 * times, 500 * times):
        write_photos(folder / f"{count}/photos/train", count)
        (spec := folder / f"{count}/photos.yaml").write_text(SPEC)
        show(f"a build of {count:,} JPEGs", cost := build(spec), shard_bytes(dataset(spec)))
        require(cost.printed["rows"]["written"] == count, "the number of images")
    return ratios


def _other_ways(spec: Path, table: Path, rows: int, server: Postgres) -> Iterator[tuple[str, Cost]]:
    source = {"kind": "sql", "url": _loaded(server, table), "table": "flights"}
    cost = build(tables.write_spec(spec.parent, "warehouse", "", source=source))
    require(cost.printed["rows"]["written"] == rows, "the warehouse's rows")
    yield "a build from PostgreSQL", cost
    yield from _in_airflow(spec, rows)
    arguments = ["ours", table, "-o", spec.parent / "features.parquet", "--root", spec.parent / "store"]
    yield "`apply`", python("-m", "shardline", "apply", *arguments)
    yield "`erase --purge`", erase(spec)


def _loaded(server: Postgres, table: Path) -> str:
    url = server.new_database()
    columns = ", ".join(f"{name} {_SQL_TYPES[column['type']]}" for name, column in tables.COLUMNS.items())
    with psycopg.connect(url.replace("+psycopg", "")) as database:
        database.execute(f"CREATE TABLE flights ({columns})")
        with database.cursor().copy("COPY flights FROM STDIN (FORMAT csv, HEADER)") as copy:
            copy.write(table.read_bytes())
    return url


def _in_airflow(spec: Path, rows: int) -> Iterator[tuple[str, Cost]]:
    """`airflow dags test` runs all a DAG's tasks in its own process. The second turn has nothing to do."""
    (home := spec.parent / "airflow").joinpath("dags").mkdir(parents=True)
    (home / "dags/ours.py").write_text(
        f"from shardline.airflow import build_dags\n\nbuild_dags({str(spec)!r})  # DAGs\n"
    )
    settings = [f"AIRFLOW_HOME={home}", "AIRFLOW__CORE__LOAD_EXAMPLES=false", f"SHARDLINE_ROOT={home / 'store'}"]
    airflow = ["env", *settings, sys.executable, "-m", "airflow"]
    python("db", "migrate", interpreter=airflow)
    python("dags", "reserialize", interpreter=airflow)
    for label in ("both DAGs in Airflow", "both DAGs with nothing to do"):
        both = [python("dags", "test", f"ours_{half}", interpreter=airflow) for half in ("ingest", "publish")]
        yield label, Cost(sum(c.cpu for c in both), sum(c.wall for c in both), max(c.memory for c in both), {})
    release = json.loads((home / "store/ours/releases/000001.json").read_text())
    require(release["splits"]["train"]["records"] == rows, "Airflow's rows")
