"""Writes the rows that a Delta file stands for as plain Parquet, so that a stored copy needs no log."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from shardline.columns.arrays import combined
from shardline.errors import DataError
from shardline.formats.digest import file_sha256
from shardline.sources.delta.log import Snapshot
from shardline.sources.fields import check_schema
from shardline.sources.parquet_batches import bounded_tables, open_parquet, refusing_parquet, without_dictionaries
from shardline.spec import Column

_PHYSICAL_NAME = "delta.columnMapping.physicalName"


def write_copy(snapshot: Snapshot, name: str, kept: pa.Array | None, target: Path, forgotten: Collection[str]) -> None:
    """Raises DataError if the file cannot be read, or has one of the `forgotten` hashes."""
    tables = live_rows(snapshot, name, kept, original := target.with_suffix(".original"))
    # Two files with the same rows both count, so each copy has bytes of its own.
    schema = next(tables).schema.with_metadata({"delta.path": snapshot.files[name].path})
    if forgotten and file_sha256(original) in forgotten:
        raise DataError("it was forgotten before it became part of this table. Delete its rows in the table.")
    with pq.ParquetWriter(target, schema, compression="zstd") as writer:
        for table in tables:
            writer.write_table(table)


def later_columns(copy: Path | BinaryIO, columns: Mapping[str, Column]) -> list[str]:
    """The declared columns that a copy lacks, since the table gained them after its file was written."""
    with refusing_parquet(), open_parquet(copy) as parquet:
        schema, lacking = parquet.schema_arrow, []
    with suppress(DataError):  # most copies lack none
        check_schema(schema, columns)
        return []
    for name, column in columns.items():
        try:
            check_schema(schema, {name: column})
        except DataError:
            lacking.append(name)
    return lacking


def live_rows(snapshot: Snapshot, name: str, kept: pa.Array | None, scratch: Path) -> Iterator[pa.Table]:
    """The rows that are not deleted, with the table's names and partition values. The first table is empty."""
    try:
        snapshot.listing.copy(name, scratch)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, ValueError):
        raise DataError("the table's log names it, but it is missing. Restore it, or repair the table.") from None
    except PermissionError:
        raise DataError("permission to read it was denied. Make it readable.") from None
    try:
        with refusing_parquet(), open_parquet(scratch) as parquet:
            empty, row = without_dictionaries(parquet.schema_arrow.empty_table()), 0
            yield _as_declared(empty, snapshot, name)
            for table in bounded_tables(scratch, parquet, empty.column_names):
                mask, row = None if kept is None else kept[row : row + len(table)], row + len(table)
                if mask is not None:
                    table = table.filter(pa.concat_arrays([mask, pa.repeat(True, len(table) - len(mask))]))
                yield _as_declared(table, snapshot, name)
    finally:
        scratch.unlink()


def _as_declared(table: pa.Table, snapshot: Snapshot, name: str) -> pa.Table:
    columns = {}
    for field, values in zip(table.schema, table.columns, strict=True):
        if declared := _declared(field, snapshot.fields, snapshot.mapping):
            columns[declared["name"]] = combined(values).view(_logical(field.type, declared["type"], snapshot.mapping))
    for key, value in snapshot.files[name].partition.items():
        columns[key] = pa.repeat(pa.scalar(value, snapshot.schema.field(key).type), len(table))
    return pa.table(columns)


def _declared(field: pa.Field, fields: list[dict[str, Any]], mapping: str) -> dict[str, Any] | None:
    """The table's field that a file's field holds. It is None for one that was dropped."""
    if mapping == "id":
        own = int((field.metadata or {}).get(b"PARQUET:field_id", -1))
        return next((one for one in fields if one["metadata"].get("delta.columnMapping.id") == own), None)
    if mapping == "name":
        return next((one for one in fields if one["metadata"].get(_PHYSICAL_NAME) == field.name), None)
    return next((one for one in fields if one["name"].casefold() == field.name.casefold()), None)


def _logical(kind: pa.DataType, declared: Any, mapping: str) -> pa.DataType:
    """A type with the same layout, the table's names for its fields, and the zone that INT96 times do not state."""
    if pa.types.is_timestamp(kind):
        return pa.timestamp(kind.unit, "UTC" if declared == "timestamp" else None)
    if not isinstance(declared, dict):
        return kind
    if pa.types.is_struct(kind):
        pairs = ((field, _declared(field, declared.get("fields", []), mapping)) for field in kind)
        return pa.struct(
            field.with_name(own["name"]).with_type(_logical(field.type, own["type"], mapping)) if own else field
            for field, own in pairs
        )
    if pa.types.is_list(kind):
        return pa.list_(kind.value_field.with_type(_logical(kind.value_type, declared.get("elementType"), mapping)))
    return kind
