"""Writes the rows that a Delta file stands for as plain Parquet, so that a stored copy needs no log."""

import math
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
from shardline.sources.fields import check_schema, flattened
from shardline.sources.parquet_batches import bounded_tables, open_parquet, refusing_parquet, without_dictionaries
from shardline.sources.sample import Sample, first_tables, header_notes, joined_cells, sampling_notes, usable_columns
from shardline.spec import Column

_PHYSICAL_NAME = "delta.columnMapping.physicalName"


def write_copy(snapshot: Snapshot, name: str, kept: pa.Array | None, target: Path, forgotten: Collection[str]) -> None:
    """Raises DataError if the file cannot be read, or has one of the `forgotten` hashes."""
    tables = _live_rows(snapshot, name, kept, original := target.with_suffix(".original"))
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


def _live_rows(snapshot: Snapshot, name: str, kept: pa.Array | None, scratch: Path) -> Iterator[pa.Table]:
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


# A Delta table's first rows, for `init`.

_MOST_FILES = 50


def sample_table(snapshot: Snapshot, scratch: Path) -> Sample:
    names, empty = list(snapshot.files), flattened(snapshot.schema.empty_table())
    chosen, tables, cut = names[:: math.ceil(len(names) / _MOST_FILES) or 1], [], []
    for number, (name, kept) in enumerate(snapshot.with_kept_rows(chosen)):
        try:
            rest = map(flattened, _live_rows(snapshot, name, kept, scratch / str(number)))
            tables += first_tables(rest, len(chosen))
            if next(rest, None) is not None:
                cut.append(Path(name).name)
        except DataError as error:
            raise DataError(f"{name}: {error}") from None
    usable = list(usable_columns(empty.column_names))
    cells = joined_cells([table.select([n for n in usable if n in table.column_names]) for table in tables])[0]
    rows = sum(map(len, tables))
    return Sample(
        cells={name: cells.get(name, pa.nulls(rows, empty[name].type)) for name in usable},
        types={name: empty[name].type for name in usable},
        header=empty.column_names,
        notes=sampling_notes(len(names), len(chosen), cut) + header_notes([empty.column_names]),
        files=len(names),
    )
