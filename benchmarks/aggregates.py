"""What window aggregates cost: against a DuckDB query, in a night, and on one key."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import yaml

from benchmarks.measure import NIGHTS, Cost, Ratios, build, compare_nights, heading, median, python, require, show

_START = np.datetime64("2024-01-01", "us")
_DAY = 86_400 * 10**6
_WINDOWS = {"1h": "1 HOUR", "7d": "7 DAYS", "30d": "30 DAYS"}
# Each has its window, its kind, the column that it reads, and the same in SQL.
_AGGREGATES = {
    f"{kind}_{over}": (over, kind, column, sql)
    for over in _WINDOWS
    for kind, column, sql in [
        ("count", None, "count(*)"),
        ("sum", "amount", "coalesce(sum(amount) OVER {}, 0)"),
        *{
            "1h": [("max", "amount", "max(amount)"), ("min", "amount", "min(amount)")],
            "7d": [("mean", "amount", "avg(amount)"), ("max", "amount", "max(amount)")],
            "30d": [("stddev", "amount", "stddev_pop(amount)"), ("distinct", "shop", "count(DISTINCT shop)")],
        }[over],
    ]
}
_IGNORED = {"at": "timestamp", "customer": "string", "shop": "string"}
_QUERY = """
import sys, duckdb
duckdb.connect(config={"threads": 1}).execute(sys.argv[1])
"""


def _write(file: Path, days: range, rows: int, customers: int) -> None:
    random = np.random.default_rng(days.start)

    def named(prefix: str, count: int) -> pa.Array:
        return pc.binary_join_element_wise(prefix, pa.array(random.integers(count, size=rows)).cast(pa.string()), "")

    moments = _START + np.sort(random.integers(days.start * _DAY, days.stop * _DAY, size=rows))
    table = {"payment": days.start * 10**8 + np.arange(rows), "at": moments, "customer": named("c", customers)}
    table |= {"shop": named("s", 500), "amount": random.lognormal(3, 1, rows).round(2)}
    file.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.csv.write_csv(pa.table(table), file)


def _spec(folder: Path, **keys: Any) -> Path:
    columns = {"payment": {"type": "int", "role": "id"}, "amount": {"type": "float"}}
    columns |= {name: {"type": kind, "role": "ignore"} for name, kind in _IGNORED.items()}
    for name, (over, kind, column, _) in _AGGREGATES.items():
        own = {"type": "int" if kind in ("count", "distinct") else "float", "aggregate": kind, "over": over}
        columns[name] = own | {"lookup": "past"} | ({"from": column} if column else {})
    spec = {
        "name": "payments",
        "source": {"kind": "csv", "path": "drops"},
        "partition": {"column": "at"},
        "lookups": {"past": {"source": "self", "match": "customer", "as_of": {"column": "at"}}},
        "columns": columns,
    }
    (file := folder / "payments.yaml").write_text(yaml.safe_dump(spec | keys, sort_keys=False))
    return file


def aggregates(folder: Path, times: int) -> Ratios:
    rows = 200_000 * times
    heading(f"12 aggregates over 3 windows, on {rows:,} payments of {rows // 20:,} customers in 120 days")
    frames = ", ".join(
        f'w{name} AS (PARTITION BY customer ORDER BY "at" '
        f"RANGE BETWEEN INTERVAL {length} PRECEDING AND INTERVAL 1 MICROSECOND PRECEDING)"
        for name, length in _WINDOWS.items()
    )
    selected = ", ".join(
        (sql if "{}" in sql else sql + " OVER {}").format(f"w{over}") + f" AS {name}"
        for name, (over, _, _, sql) in _AGGREGATES.items()
    )
    ours, theirs, answer = [], [], folder / "duckdb.parquet"
    for turn in range(3):
        _write(file := folder / f"{turn}/drops/all.csv", range(120), rows, rows // 20)
        query = f"COPY (SELECT payment, amount, {selected} FROM '{file}' WINDOW {frames}) TO '{answer}'"
        theirs.append(python("-c", _QUERY, query))
        ours.append(build(_spec(folder / str(turn))))
    show("Shardline, the whole build", median(ours))
    show("DuckDB, from CSV to Parquet on one thread", median(theirs))
    store, dumped = ("--root", folder / "2/store"), folder / "ours.parquet"
    show("`dump --raw`", python("-m", "shardline", "dump", "payments", "--raw", "--output", dumped, *store))
    one, other = (pq.read_table(file).sort_by("payment") for file in (dumped, answer))
    for name in _AGGREGATES:
        require(np.allclose(one[name].to_numpy(), other[name].to_numpy(), 1e-5, 1e-5, equal_nan=True), name)
    _write(file := folder / "tomorrow.csv", range(120, 121), rows // 120, rows // 20)
    show("`apply`, for the next day", python("-m", "shardline", "apply", "payments", file, "-o", dumped, *store))
    asked = ("--lookup", "past", "--at", "2024-04-30", "-o", dumped)
    show("`snapshot`", python("-m", "shardline", "snapshot", "payments", *asked, *store))
    return {"12 aggregates: CPU time against a DuckDB query": f"{median(ours).cpu / median(theirs).cpu:.2f}"}


def aggregate_nights(folder: Path, times: int) -> Ratios:
    heading("One night with 12 aggregates")
    rows, specs = 1_000 * times, {}
    for length in (60, 365):
        for day in range(365 - length, 365):
            _write(folder / f"{length}/drops/{day}.csv", range(day, day + 1), rows, 5 * rows)
        specs[length] = _spec(folder / str(length), refit="never")
        show(f"the first build of {length} days", build(specs[length]))
    costs: dict[int, list[Cost]] = {length: [] for length in specs}
    for day in range(365, 365 + NIGHTS):
        for length, file in specs.items():
            _write(file.parent / f"drops/{day}.csv", range(day, day + 1), rows, 5 * rows)
            costs[length].append(cost := build(file))
            require(len(cost.printed["ingest"]["staged"]) == 1, "a night staged more than its day")
    return {"with aggregates, one new day on 365 days against 60": compare_nights("one new day on {} days", costs)}


def one_key(folder: Path, times: int) -> Ratios:
    heading("12 aggregates of one customer")
    costs = []
    for label, keys in {
        "120 partitions": {},
        "one partition": {"partition": {"column": "at", "grain": "year"}},
    }.items():
        for rows in (100_000 * times, 1_000_000 * times):
            _write((own := folder / f"{len(costs)}") / "drops/all.csv", range(120), rows, 1)
            costs.append(build(_spec(own, **keys)))
            show(f"{rows:,} rows in {label}", costs[-1])
    ratios = " and ".join(f"{large.cpu / small.cpu:.1f}" for small, large in (costs[:2], costs[2:]))
    return {
        "ten times the rows on one key: CPU time": ratios,
        "peak memory in GB": f"{max(c.memory for c in costs) / 1e9:.2f}",
    }
