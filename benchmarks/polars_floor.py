"""The floor: Polars, with a spec's transforms, shuffled into Parquet. It writes no records and no graph.

python -m benchmarks.polars_floor SPEC FOLDER
"""

import json
import sys
from pathlib import Path
from typing import Any

import polars as pl

READERS = {"csv": pl.read_csv, "parquet": pl.read_parquet, "jsonl": pl.read_ndjson}


def read(folder: Path, source: dict[str, str], columns: dict[str, Any]) -> pl.DataFrame:
    texts = {name: pl.String for name, keys in columns.items() if keys["type"] == "string"}
    options = {} if source["kind"] == "parquet" else {"schema_overrides": texts}
    rows = READERS[source["kind"]](folder / source["path"], **options)
    return rows.with_columns(
        pl.col(name).str.to_datetime() for name, keys in columns.items() if keys["type"] == "timestamp"
    )


def joined(rows: pl.DataFrame, readings: pl.DataFrame, lookup: dict[str, Any]) -> pl.DataFrame:
    [key], time = lookup["match"], lookup["as_of"]["column"]
    readings = readings.sort(time, maintain_order=True)
    if last := lookup["as_of"].get("last"):
        earlier = (pl.col("level").shift(step).over(key) for step in reversed(range(last)))
        readings = readings.with_columns(level=pl.concat_list(earlier).list.drop_nulls())
    return rows.sort(time).join_asof(readings, on=time, by=key, check_sortedness=False)


def ids_of(tokens: pl.Series) -> pl.Enum:
    """A cast to it gives ids four times as fast as `replace_strict` does."""
    counts = tokens.drop_nulls().rename("token").value_counts()
    return pl.Enum(counts.sort("count", "token", descending=True)["token"])


def feature(rows: pl.DataFrame, name: str, keys: dict[str, Any]) -> pl.Expr:
    column, transform = pl.col(name), keys.get("transform")
    if transform == "vocabulary" and keys.get("tokenize"):
        return column.cast(pl.List(ids_of(rows[name].explode()))).list.eval(pl.element().cat.physical())
    if transform == "vocabulary":
        return column.cast(ids_of(rows[name])).to_physical()
    if transform == "log":
        return column.fill_null(column.mean()).log1p().cast(pl.Float32)
    if transform == "zscore" and keys["type"].startswith("list"):
        values = rows[name].explode()
        return ((column - values.mean()) / values.std(ddof=0)).cast(pl.List(pl.Float32))
    if transform == "zscore":
        return ((column - column.mean()) / column.std(ddof=0)).fill_null(0).cast(pl.Float32)
    return column


def main(spec_file: Path, out: Path) -> None:
    spec = json.loads(spec_file.read_text())
    rows = read(spec_file.parent, spec["source"], columns := spec["columns"])
    for lookup in spec.get("lookups", {}).values():
        rows = joined(rows, read(spec_file.parent, lookup["source"], columns), lookup)
    texts = (name for name, keys in columns.items() if keys.get("tokenize"))
    rows = rows.with_columns(pl.col(name).str.to_lowercase().str.extract_all(r"[\pL\pM\pN]+") for name in texts)
    features = [feature(rows, name, keys) for name, keys in columns.items() if keys.get("role") != "ignore"]
    out.mkdir(exist_ok=True)
    rows.select(features).sample(fraction=1, shuffle=True, seed=0).write_parquet(out / "train.parquet")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
