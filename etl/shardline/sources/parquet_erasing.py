"""Copies a Parquet file without some rows, and with all its columns."""

from collections.abc import Collection, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from shardline.columns.spill import BATCH_ROWS, coalesced
from shardline.sources.parquet_batches import int96_columns, open_parquet, refusing_parquet, without_dictionaries

_READ_ROWS = 8192


def write_parquet_without(file: Path, rows: NDArray[np.int64], target: Path) -> None:
    with refusing_parquet(), open_parquet(file) as parquet:
        # A dictionary would keep the values of the rows that are gone.
        plain, int96 = without_dictionaries(parquet.schema_arrow.empty_table()).schema, int96_columns(parquet)
        schema = pa.schema([_zoned(field, field.name, int96) for field in plain], plain.metadata)
        with pq.ParquetWriter(target, schema, compression="zstd") as writer:
            group_rows = min(parquet.metadata.num_rows // max(parquet.num_row_groups, 1) + 1, BATCH_ROWS)
            for table in coalesced(_other_rows(parquet, rows), group_rows):
                writer.write_table(table.cast(schema) if int96 else table, group_rows)


def _other_rows(parquet: pq.ParquetFile, rows: NDArray[np.int64]) -> Iterator[pa.Table]:
    """In slices, which every type of column allows."""
    first = 1
    for batch in parquet.iter_batches(_READ_ROWS, use_threads=False):
        table = without_dictionaries(pa.Table.from_batches([batch]))
        gone = rows[(rows >= first) & (rows < first + len(table))] - first
        yield from (table[last + 1 : stop] for last, stop in pairwise([-1, *gone.tolist(), len(table)]))
        first += len(table)


def _zoned(field: pa.Field, path: str, int96: Collection[str]) -> pa.Field:
    """States that INT96 times are in UTC, as they are read, since they are written in today's form."""
    if pa.types.is_struct(field.type):
        return field.with_type(pa.struct(_zoned(inner, f"{path}.{inner.name}", int96) for inner in field.type))
    return field.with_type(pa.timestamp("us", "UTC")) if path in int96 else field
