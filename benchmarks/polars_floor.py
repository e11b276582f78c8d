"""The floor: Polars, with the same scaling and ids, shuffled into Parquet. It writes no records and no graph.

python -m benchmarks.polars_floor TABLE.csv FOLDER
"""

import os
import sys

import polars as pl

from benchmarks.columns import LABEL, SCALED, TOKENS


def main(table: str, folder: str) -> None:
    rows = pl.read_csv(table, columns=[*SCALED, *TOKENS, LABEL])
    scaled = [((pl.col(name) - pl.col(name).mean()) / pl.col(name).std(ddof=0)).cast(pl.Float32) for name in SCALED]
    ids = []
    for name in TOKENS:
        ranked = rows[name].value_counts().sort("count", name, descending=True)[name]
        ids.append(pl.col(name).replace_strict(ranked, range(len(ranked)), return_dtype=pl.Int64))
    os.makedirs(folder, exist_ok=True)
    rows.select(*scaled, *ids, LABEL).sample(fraction=1, shuffle=True, seed=0).write_parquet(f"{folder}/train.parquet")


if __name__ == "__main__":
    main(*sys.argv[1:])
