"""The columns of a lookup's fragments: its keys, its time, two hashes, and its values under their names in the spec."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from shardline.columns.hashing import KEY_SEED, ORDER_SEED, row_hashes
from shardline.columns.schema import HASH, ROW, arrow_type
from shardline.spec.settings import TableSpec

KEY = "__key"
"""Each key's name is this with its position."""
KEY_HASH = "__hash_of_keys"
TIME = "__time"
"""Microseconds since the epoch, and 0 where the lookup has no time."""


def key_names(count: int) -> list[str]:
    return [f"{KEY}{index}" for index in range(count)]


def with_key_hash(keys: Iterable[pa.ChunkedArray], **others: object) -> pa.Table:
    """The keys of either side under the names that they share, with their hash and some other columns."""
    arrays = list(keys)
    names = key_names(len(arrays))
    table = pa.table(dict(zip(names, arrays, strict=True)) | others)
    return table.append_column(KEY_HASH, pa.array(row_hashes(table, names, KEY_SEED)))


def as_stored(parsed: pa.Table, table: TableSpec) -> pa.Table:
    times = parsed[table.times.column].cast(pa.int64()) if table.times else np.zeros(len(parsed), np.int64)
    rows = with_key_hash((parsed[name] for name in table.keys), **{TIME: times, ROW: parsed[ROW]})
    for name in table.values:
        rows = rows.append_column(name, parsed[name])
    hashes = row_hashes(rows, [*key_names(len(table.keys)), TIME, *table.values], ORDER_SEED)
    return rows.append_column(HASH, pa.array(hashes))


def stored_schema(table: TableSpec) -> pa.Schema:
    keys = zip(key_names(len(table.keys)), (arrow_type(table.columns[name]) for name in table.keys), strict=True)
    values = ((name, arrow_type(table.columns[name])) for name in table.values)
    traces = [(TIME, pa.int64()), (ROW, pa.int64()), (KEY_HASH, pa.uint64())]
    return pa.schema([*keys, *traces, *values, (HASH, pa.uint64())])
