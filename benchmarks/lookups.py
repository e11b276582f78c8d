"""What lookups cost: in memory where both tables are large, and in a night's time where the history is long."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import yaml

from benchmarks.measure import NIGHTS, ROOT, Cost, Ratios, build, compare_nights, heading, median, require, show
from examples.flights_data import daily_flights, write_all_drops

_START = np.datetime64("2024-01-01", "s")
_TIMES_A_USER = 10


def large_lookups(folder: Path, times: int) -> Ratios:
    """Each row holds the value that it should find, and `where` keeps it only if it does."""
    rows = 1_000_000 * times
    heading(f"{rows:,} rows against a lookup of {rows:,} rows")
    random = np.random.default_rng(0)
    theirs, ours = random.permutation(rows), random.integers(rows, size=rows)

    def write(name: str, numbers: np.ndarray, seconds_later: int) -> None:
        """Row n is the user n's, and one of the ten of the group n // 10, which lie 36 days apart."""
        moments = _START + numbers % _TIMES_A_USER * 36 * 86400 + numbers // _TIMES_A_USER % (36 * 86400 - 9)
        keys = {"user": numbers, "group": numbers // _TIMES_A_USER}
        table = {key: pc.binary_join_element_wise(key, pa.array(n).cast(pa.string()), "-") for key, n in keys.items()}
        table |= {"time": moments + seconds_later, "number": numbers, "score": np.sqrt(numbers)}
        pyarrow.csv.write_csv(pa.table(table), folder / name)

    write("theirs.csv", theirs, 0)
    write("ours.csv", ours, 5)
    history = {"column": "time", "time": "time", "within": "400d", "delay": "1s", "last": _TIMES_A_USER}
    cases: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
        "plain, one partition": ({"match": "user"}, {}),
        "plain, 12 partitions": ({"match": "user"}, {"partition": {"column": "time", "grain": "month"}}),
        "`as_of`, one partition": ({"match": "group", "as_of": {"column": "time", "time": "time"}}, {}),
        "`last: 10`, one partition": ({"match": "group", "as_of": history}, {}),
    }
    peaks = []
    for index, (label, (lookup, keys)) in enumerate(cases.items()):
        lists = "last" in lookup.get("as_of", {})
        spec = {
            "name": f"case{index}",
            "source": {"kind": "csv", "path": "ours.csv"},
            "lookups": {"theirs": {"source": {"kind": "csv", "path": "theirs.csv"}} | lookup},
            "columns": {
                lookup["match"]: {"type": "string", "role": "ignore"},
                "time": {"type": "timestamp", "role": "ignore"},
                "number": "int",
                "found": {"type": "list[int]" if lists else "int", "lookup": "theirs", "from": "number"},
                "score": {"type": "list[float]" if lists else "float", "lookup": "theirs", "transform": "zscore"},
            },
            "where": "found = range(number // 10 * 10, number + 1)" if lists else "found = number",
            "anomalies": "ignore",
        }
        (file := folder / f"case{index}.yaml").write_text(yaml.safe_dump(spec | keys, sort_keys=False))
        show(label, cost := build(file))
        require(cost.printed["rows"]["written"] == rows, "the looked-up values")
        peaks.append(cost.memory)
    return {"a lookup as large as the table: peak memory in GB": f"{max(peaks) / 1e9:.2f}"}


def lookup_nights(folder: Path, times: int) -> Ratios:
    """The flights of schemas/flights.yaml. Each night brings flights, weather, and the planes with one more."""
    heading("One night with lookups")
    spec = yaml.safe_load((ROOT / "schemas/flights.yaml").read_text().replace("../drops", "drops"))
    specs = {length: folder / f"{length}/flights.yaml" for length in (30, 365)}
    for length, file in specs.items():
        write_all_drops(file.parent / "drops", "2013-12-02" if length == 30 else "2013-01-01")
        keys = {"expectations": None, "refit": "never", "anomalies": "warn"}  # the weather lacks 31 December
        file.write_text(yaml.safe_dump(spec | keys, sort_keys=False))
        show(f"the first build of {length} days", build(file))
    costs: dict[int, list[Cost]] = {length: [] for length in specs}
    days = {table: daily_flights(table) for table in ("flights", "weather")}
    for day in range(1, NIGHTS + 1):
        for length, file in specs.items():
            for table, by_day in days.items():
                rows = by_day[f"2013-12-{day + 3:02d}"]  # four weeks earlier
                moved = pd.to_datetime(rows.time_hour) + pd.Timedelta(weeks=4)
                rows.assign(time_hour=moved).to_csv(file.parent / f"drops/{table}/new{day}.csv", index=False)
            with (file.parent / "drops/planes.csv").open("a") as planes:
                planes.write(f"NEW{day},2014,Fixed wing multi engine,BOEING,737,2,149,NA,Turbo-fan\n")
            costs[length].append(cost := build(file))
            require(cost.printed["ingest"]["staged"] == [f"2014-01-{day:02d}"], "a night staged more than its day")
    return {"with lookups, one new day on 365 days against 30": compare_nights("one new day on {} days", costs)}


def overwritten_lookup(folder: Path, times: int) -> Ratios:
    """Each night brings 10,000 rows, and a table of a million users in which 1% have changed."""
    heading("A night with an overwritten lookup of a million keys")
    random, count = np.random.default_rng(0), 1_000_000
    users = pc.binary_join_element_wise("user", pa.array(np.arange(count)).cast(pa.string()), "-")
    orders, spent = random.integers(500, size=count), random.integers(10**6, size=count) / 100
    spec = {
        "name": "visits",
        "source": {"kind": "csv", "path": "visits"},
        "partition": {"column": "at"},
        "lookups": {"users": {"source": {"kind": "csv", "path": "users.csv"}, "match": "user"}},
        "columns": {name: {"type": kind, "role": "ignore"} for name, kind in (("at", "timestamp"), ("user", "string"))}
        | {name: {"type": "float", "lookup": "users"} for name in ("orders", "spent")},
    }
    (file := folder / "visits.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
    (folder / "visits").mkdir()
    costs, sizes = [], []
    for day in range(6):
        orders[random.choice(count, count // 100, replace=False)] += 1
        pyarrow.csv.write_csv(pa.table({"user": users, "orders": orders, "spent": spent}), folder / "users.csv")
        moments = _START + day * 86400 + random.integers(86400, size=10_000)
        visits = pa.table({"at": moments, "user": users.take(random.integers(count, size=10_000))})
        pyarrow.csv.write_csv(visits, folder / f"visits/{day}.csv")
        costs.append(build(file))
        require(len(costs[-1].printed["ingest"]["staged"]) == 1, "a night staged more than its day")
        sizes.append(sum(one.stat().st_size for one in (folder / "store").rglob("*") if one.is_file()))
    show("the first build", costs[0])
    show("a night", median(costs[1:]))
    copy, added = (folder / "users.csv").stat().st_size, (sizes[-1] - sizes[0]) / (len(sizes) - 1)
    return {
        "MB that a night adds to the store": f"{copy / 1e6:.1f} for the table's copy, and {(added - copy) / 1e6:.2f}"
    }
