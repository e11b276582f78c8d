"""Writes a Parquet file whole or not at all, with features in their Arrow types."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from shardline.buckets import is_url
from shardline.columns.spill import BATCH_ROWS, coalesced
from shardline.errors import UsageError, cannot_write
from shardline.formats.transform import FittedTransform
from shardline.results import Result


@dataclass(frozen=True)
class WrittenResult(Result):
    dataset: str
    version: int
    output: str
    rows: int
    columns: list[str]
    notes: list[str]


def write_parquet(output: str, schema: pa.Schema, tables: Iterable[pa.Table]) -> int:
    """Returns the number of rows. The place is checked before the first table is asked for."""
    file, rows = Path(output), 0
    if is_url(output) or file.is_dir():
        raise UsageError(f"--output: {output} is no local file. Give a name such as rows.parquet.")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        folder = tempfile.TemporaryDirectory(dir=file.parent, prefix=".shardline-")
    except OSError as error:
        raise cannot_write(output, error) from None
    with folder:
        with pq.ParquetWriter(partial := Path(folder.name, "rows"), schema, compression="zstd") as writer:
            for table in coalesced(tables, BATCH_ROWS):
                writer.write_table(table)
                rows += len(table)
        partial.replace(file)
    return rows


def feature_schema(fitted: FittedTransform, names: Iterable[str]) -> pa.Schema:
    """As the shards hold them, but that a text is a string."""
    fields = []
    for name in names:
        feature, declared = fitted.features[name], fitted.recipe.columns.get(name, {}).get("type", "")
        kind = pa.type_for_alias(feature.dtype)
        if feature.dtype == "string" and (fitted.needs[name] != [name] or "string" not in declared):
            kind = pa.binary()
        for size in reversed(feature.shape):
            kind = pa.list_(kind, size or -1)
        fields.append((name, kind))
    return pa.schema(fields)


def nested(flat: pa.Array, offsets: object, kind: pa.DataType) -> pa.Array:
    """A feature's values in their Arrow type. Only a ragged one needs `offsets`."""
    if pa.types.is_fixed_size_list(kind):
        return pa.FixedSizeListArray.from_arrays(nested(flat, None, kind.value_type), kind.list_size)
    if pa.types.is_list(kind):
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), flat.cast(kind.value_type))
    return flat.cast(kind)
