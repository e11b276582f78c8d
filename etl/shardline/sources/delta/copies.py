"""Writes the rows that a Delta file stands for as plain Parquet, so that a stored copy needs no log."""

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import repeat
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardline.columns.arrays import combined, list_array, list_parts, map_parts, mask_of
from shardline.columns.arrow_types import plain_schema, variants_as_json
from shardline.errors import DataError
from shardline.formats.digest import file_sha256
from shardline.sources.delta.log import Snapshot
from shardline.sources.fields import check_schema, flattened
from shardline.sources.parquet_batches import bounded_tables, open_parquet, refusing_parquet
from shardline.sources.sample import Sample, first_tables, header_notes, joined_cells, sampling_notes, usable_columns
from shardline.spec import Column

_PHYSICAL_NAME = "delta.columnMapping.physicalName"
_WIDENED = {"double": pa.float64(), "timestamp_ntz": pa.timestamp("us")}


def write_copy(snapshot: Snapshot, name: str, target: Path, forgotten: Collection[str]) -> None:
    """Raises DataError if the file cannot be read, or has one of the `forgotten` hashes."""
    tables = _live_rows(snapshot, name, original := target.with_suffix(".original"))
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


def _live_rows(snapshot: Snapshot, name: str, scratch: Path) -> Iterator[pa.Table]:
    """The rows that are not deleted, with the table's names and partition values. The first table is empty."""
    try:
        deleted = snapshot.deleted_rows(name)
        snapshot.listing.copy(name, scratch)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, ValueError):
        raise DataError("the table's log names it, but it is missing. Restore it, or repair the table.") from None
    except PermissionError:
        raise DataError("permission to read it was denied. Make it readable.") from None
    try:
        with refusing_parquet(), open_parquet(scratch) as parquet:
            empty, row = plain_schema(parquet.schema_arrow).empty_table(), 0
            yield _as_declared(empty, snapshot, name)
            for table in bounded_tables(scratch, parquet, empty.column_names):
                gone = deleted[slice(*deleted.searchsorted([row, row + len(table)]))] - row
                row += len(table)
                table = table.filter(np.isin(np.arange(len(table)), gone, invert=True)) if len(gone) else table
                yield _as_declared(table, snapshot, name)
    finally:
        scratch.unlink()


def _as_declared(table: pa.Table, snapshot: Snapshot, name: str) -> pa.Table:
    columns = {}
    for field, values in zip(table.schema, table.columns, strict=True):
        if declared := _declared(field, snapshot.fields, snapshot.mapping):
            columns[declared["name"]] = _conformed(combined(values), declared["type"], snapshot.mapping)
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


def _conformed(values: pa.Array, declared: Any, mapping: str) -> pa.Array:
    """With the table's names for their fields, and its type where a file's narrower one would read otherwise."""
    kind, inner = values.type, declared if isinstance(declared, dict) else {}
    if pa.types.is_struct(kind) and declared == "variant":
        return variants_as_json(values)
    if pa.types.is_struct(kind):
        found = (_declared(field, inner.get("fields", []), mapping) for field in kind)
        pairs = zip(found, values.flatten(), strict=True)
        fields = {own["name"]: _conformed(cells, own["type"], mapping) for own, cells in pairs if own}
        if not fields:
            return pa.nulls(len(values))
        return pa.StructArray.from_arrays(fields.values(), list(fields), mask=values.is_null())
    if pa.types.is_map(kind):
        offsets, entries = map_parts(values)
        keys, items = map(_conformed, entries.flatten(), map(inner.get, ("keyType", "valueType")), repeat(mapping))
        return pa.MapArray.from_arrays(offsets, keys, items, mask=values.is_null())
    if pa.types.is_list(kind):
        offsets, elements = list_parts(values)
        return list_array(offsets, _conformed(elements, inner.get("elementType"), mapping), mask_of(values.is_valid()))
    if pa.types.is_timestamp(kind):  # INT96 times do not state their zone
        return values.view(pa.timestamp(kind.unit, "UTC" if declared == "timestamp" else None))
    return values.cast(_WIDENED[declared]) if not inner and declared in _WIDENED else values


# A Delta table's first rows, for `init`.

_MOST_FILES = 50


def sample_table(snapshot: Snapshot, scratch: Path) -> Sample:
    names, empty = list(snapshot.files), flattened(plain_schema(snapshot.schema).empty_table())
    chosen, tables, cut = names[:: math.ceil(len(names) / _MOST_FILES) or 1], [], []
    for number, name in enumerate(chosen):
        try:
            rest = map(flattened, _live_rows(snapshot, name, scratch / str(number)))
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
