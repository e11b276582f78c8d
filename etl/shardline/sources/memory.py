"""A DataFrame, an Arrow table or a dict of arrays. It is one drop, kept as Parquet."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from shardline.columns.arrow_types import plain_schema, plain_table
from shardline.errors import DataError, UsageError
from shardline.formats.values import fits_shape
from shardline.sources.base import Offer, Piece, Request
from shardline.sources.header import match_columns
from shardline.sources.parquet import ParquetCopies, read_parquet
from shardline.spec import Column
from shardline.spec.source import MemorySource
from shardline.store.records import new_id, timestamp

_GROUP_ROWS = 131_072
_GROUP_BYTES = 256 * 2**20


class Memory(ParquetCopies):
    section = MemorySource

    def offers(self, request: Request) -> Iterator[Offer]:
        source = cast(MemorySource, self.spec.source)
        if source.data is None:
            if not request.known:
                how = (
                    "as the lookup's `source`, in a dict spec"
                    if self.spec.lookup
                    else "shardline.run(spec, source=...)"
                )
                raise UsageError(f"{self.spec.source_place}: give the data in Python: {how}.")
            return
        file = request.scratch / new_id()
        try:
            _write(_as_table(source.data, self.spec.read_columns), file)
        except (DataError, pa.ArrowNotImplementedError) as error:
            raise UsageError(f"{self.spec.source_place}: {error}") from None
        yield Offer(source.name, file, "", timestamp())

    def read(self, name: str, file: Path) -> Iterator[pa.Table]:
        return read_parquet(file, self.spec.read_columns, self.spec.source)

    def read_piece(self, name: str, file: BinaryIO, piece: Piece) -> Iterator[pa.Table]:
        return read_parquet(file, self.spec.read_columns, self.spec.source, piece)


def _write(table: pa.Table, file: Path) -> None:
    step = max(1, min(_GROUP_ROWS, _GROUP_BYTES * len(table) // max(table.nbytes, 1)))
    with pq.ParquetWriter(file, plain_schema(table.schema)) as writer:
        for start in range(0, len(table), step):
            writer.write_table(plain_table(table.slice(start, step)).cast(writer.schema))


def _as_table(data: Any, columns: Mapping[str, Column]) -> pa.Table:
    """Converts only the declared columns, since the others may hold anything."""
    named = _named_arrays(data)
    positions = match_columns([name for name, _ in named], columns)
    arrays = {named[at][0]: _as_array(*named[at], columns[name]) for name, at in sorted(positions.items())}
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(array):,}" for name, array in arrays.items())
        raise DataError(f"its columns differ in length: {lengths}. Give each one value per row.")
    return pa.table(arrays)


def _named_arrays(data: Any) -> list[tuple[str, Any]]:
    if isinstance(data, pd.DataFrame):
        levels = [name for name in data.index.names if name is not None and name not in data.columns]
        return [(str(name), values) for name, values in data.items()] + [
            (str(name), data.index.get_level_values(name)) for name in levels
        ]
    if isinstance(data, Mapping):
        return [(str(name), values) for name, values in data.items()]
    if isinstance(data, np.ndarray) and data.dtype.names:
        return [(name, data[name]) for name in data.dtype.names]
    if hasattr(data, "__arrow_c_stream__") and not isinstance(data, pd.Series | pa.ChunkedArray):
        table = pa.table(data)
        return list(zip(table.column_names, table.columns, strict=True))
    raise DataError(f"it is a {type(data).__name__}. Give a DataFrame, an Arrow table or a dict of arrays.")


def _as_array(name: str, values: Any, column: Column) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str | bytes) or not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0:
        raise DataError(f"its column {name!r} is a single value. Give one value per row.")
    if isinstance(values, np.ndarray):
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
        if values.ndim > 1:
            return _fixed_lists(name, values, column)
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        # Objects of mixed types, as a spreadsheet gives them. As text, each cell is judged on its own.
        return pa.array([_as_text(value) for value in values], pa.string())


def _fixed_lists(name: str, values: np.ndarray, column: Column) -> pa.Array | pa.ChunkedArray:
    shape, size = list(values.shape[1:]), math.prod(values.shape[1:])
    if not column.is_list and size == 1:
        return _as_array(name, values.reshape(-1), column)
    if not column.is_list or not fits_shape(shape, column.shape or shape):
        raise DataError(f"each row of {name!r} has shape {shape}. Declare a list type with `shape: {shape}`.")
    elements = _as_array(name, values.reshape(-1), column)
    return pa.LargeListArray.from_arrays(np.arange(len(values) + 1) * size, elements)


def _as_text(value: Any) -> str | None:
    if isinstance(value, np.ndarray | list | tuple | dict):
        return json.dumps(value, default=lambda item: item.tolist() if hasattr(item, "tolist") else str(item))
    return None if pd.isna(value) else str(value)
