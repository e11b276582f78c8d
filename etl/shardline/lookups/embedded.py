"""Writes the table of a lookup with `embed`, in a form that the reader loads with NumPy alone."""

import io
from collections.abc import Iterable
from contextlib import closing

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardline.columns.arrays import byte_parts, combined, exact_values, is_bytes, mask_of
from shardline.columns.schema import HASH
from shardline.errors import DataError
from shardline.lookups.database import LookupDatabase
from shardline.lookups.rows import LookupRows
from shardline.lookups.state import LookupState
from shardline.lookups.stored import KEY, KEY_HASH, RowFormat
from shardline.spec.settings import TableSpec
from shardline.spec.source import SqlSource
from shardline.store import Store
from shardline.store.records import Drop


def embedded_table(store: Store, table: TableSpec, drops: Iterable[Drop]) -> bytes:
    """The same rows give the same bytes. docs/reference/store.md describes them."""
    drops = list(drops)
    with closing(LookupDatabase(store)) as database:
        loaded = LookupRows(database, LookupState(table, drops, ordered=not isinstance(table.source, SqlSource)))
        loaded.load()
        names = [*loaded.keys, KEY_HASH, *table.values, HASH]
        rows = database.query(f"SELECT {', '.join([*loaded.keys, KEY_HASH, *loaded.values, HASH])} FROM {loaded.name}")
    rows = rows.rename_columns(names).cast(pa.schema(map(RowFormat(table).schema.field, names)))
    rows = rows.take(np.unique(rows[HASH].to_numpy(), return_index=True)[1])
    keys = [name for name in rows.column_names if name.startswith(KEY)]
    if len(rows.group_by([KEY_HASH, *keys], use_threads=False).aggregate([])) < len(rows):
        raise DataError(
            f"The lookup {drops[0].lookup} has two rows with one key and different values, so it cannot be embedded. "
            "Correct or `forget` one of its files."
        )
    values = [name for name in rows.column_names if not name.startswith("__")]
    arrays = {"keys": np.array(len(keys)), "values": np.array(values)}
    for index, name in enumerate([*keys, *values]):
        arrays |= {f"{index}.{part}": array for part, array in _parts(combined(rows[name])).items()}
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **arrays)
    return file.getvalue()


def _parts(column: pa.Array) -> dict[str, NDArray[np.generic]]:
    offsets, flat = exact_values(column)
    parts: dict[str, NDArray[np.generic]] = {"null": mask_of(column.is_null())}
    if pa.types.is_list(column.type):
        parts["rows"] = offsets
    if is_bytes(flat.type):
        parts["texts"], parts["data"] = byte_parts(flat)
    else:
        parts["data"] = flat.to_numpy()
    return parts
