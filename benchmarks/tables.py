"""The benchmarks' data and specs."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.columns import LABEL, SCALED, TOKENS
from examples.flights_data import data_file

COLUMNS: dict[str, Any] = {
    **{name: {"type": "float", "transform": "zscore"} for name in SCALED},
    **{name: {"type": "string", "transform": "vocabulary"} for name in TOKENS},
    LABEL: {"type": "int", "role": "label"},
    # Shardline orders rows by hash, which would put a row's copies side by side, where they compress to nothing.
    "id": {"type": "int", "role": "ignore"},
}


def flights() -> pd.DataFrame:
    """The 327,346 completed flights."""
    table = pd.read_csv(data_file()).dropna(subset=["arr_delay"])
    dates = pd.to_datetime(table[["year", "month", "day"]]).dt.strftime("%Y-%m-%d")
    table = table.assign(**{LABEL: table.arr_delay > 15, "date": dates})
    return table[[*SCALED, *TOKENS, LABEL, "date"]].astype(dict.fromkeys([*SCALED, LABEL], "int64"))


def write_flights(file: Path, times: int) -> int:
    """One CSV file of the flights, `times` over. Returns its number of rows."""
    table = pa.Table.from_pandas(flights().drop(columns="date"), preserve_index=False)
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("wb") as sink:
        sink.write(",".join([*table.column_names, "id"]).encode() + b"\n")
        for copy in range(times):
            numbered = table.append_column("id", pa.array(np.arange(len(table)) + copy * len(table)))
            pyarrow.csv.write_csv(numbered, sink, pyarrow.csv.WriteOptions(include_header=False, quoting_style="none"))
    return len(table) * times


def write_days(folder: Path) -> None:
    """The flights once, as a CSV file for each day."""
    folder.mkdir()
    for day, rows in flights().assign(id=0).groupby("date"):
        rows.to_csv(folder / f"{day}.csv", index=False)


def write_spec(folder: Path, name: str, path: str, **keys: Any) -> Path:
    kind = "parquet" if path.endswith(".parquet") else "csv"
    spec = {"name": name, "source": {"kind": kind, "path": path}, "columns": COLUMNS} | keys
    (folder / f"{name}.yaml").write_text(json.dumps(spec))
    return folder / f"{name}.yaml"


def write_daily_spec(folder: Path, name: str, path: str) -> Path:
    columns = COLUMNS | {"date": {"type": "date", "role": "ignore"}}
    return write_spec(folder, name, path, columns=columns, partition={"column": "date"}, refit="drift")


def write_suite(folder: Path) -> str:
    """Ten expectations, which the table passes. One of them quarantines rows."""
    checks: list[tuple[str, dict[str, Any]]] = [
        ("table_row_count_to_be_between", {"min_value": 1}),
        ("column_values_to_be_unique", {"column": "id"}),
        ("column_values_to_not_be_null", {"column": "carrier"}),
        ("column_values_to_not_be_null", {"column": LABEL}),
        ("column_values_to_be_in_set", {"column": "origin", "value_set": ["EWR", "JFK", "LGA"]}),
        ("column_values_to_be_between", {"column": "distance", "min_value": 10, "max_value": 6000}),
        ("column_values_to_be_between", {"column": "dep_delay", "max_value": 720, "mostly": 0.99}),
        ("column_value_lengths_to_equal", {"column": "dest", "value": 3}),
        ("column_mean_to_be_between", {"column": "air_time", "min_value": 100, "max_value": 200}),
        ("column_unique_value_count_to_be_between", {"column": "carrier", "max_value": 30}),
    ]
    suite = {"name": "ten", "expectations": [{"type": f"expect_{kind}", "kwargs": kwargs} for kind, kwargs in checks]}
    (folder / "ten.json").write_text(json.dumps(suite))
    return "ten.json"


def write_lists(folder: Path, name: str, layout: str, *, ragged: bool) -> Path:
    """400,000 rows of 784 floats, or of up to 1,000."""
    random = np.random.default_rng(0)
    lengths = random.integers(1, 1001, 400_000) if ragged else np.full(400_000, 784)
    values = pa.ListArray.from_arrays(np.cumsum([0, *lengths]), random.random(lengths.sum(), np.float32))
    pq.write_table(pa.table({"values": values}), folder / f"{name}.parquet")
    column = {"type": "list[float]"} | ({} if ragged else {"shape": [784]})
    output = {"layout": layout, "compression": "none"}  # random floats do not compress
    return write_spec(folder, name, f"{name}.parquet", columns={"values": column}, output=output)
