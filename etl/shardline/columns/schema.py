"""The Arrow types of declared columns, and the columns that travel beside them."""

import json
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import Mask
from shardline.columns.texts import as_text
from shardline.formats.manifest import SPLITS
from shardline.spec import Column

FILE = "__file"
ROW = "__row"
"""The row's number in its file, as a spreadsheet shows it."""
REASON = "__reason"
"""Why the row is quarantined. Null for a sound row."""
VALUE = "__value"
"""The text that caused it."""
SPLIT = "__split"
"""An index into SPLITS."""
HASH = "__hash"

_NOTES = b"shardline.notes"

MAX_CELL_BYTES = 64 * 2**20
QUARANTINED_CHARACTERS = 10_000
"""How much of a line that cannot be read is kept as its VALUE."""

TIMESTAMP = pa.timestamp("us", "UTC")
_TYPES = {
    "int": pa.int64(),
    "float": pa.float64(),
    "double": pa.float64(),
    "bool": pa.bool_(),
    "string": pa.string(),
    "bytes": pa.binary(),
    "image": pa.string(),
    "date": pa.date32(),
    "timestamp": TIMESTAMP,
}


def arrow_type(column: Column, *, staged: bool = False) -> pa.DataType:
    """A `float` keeps 64 bits through expressions and expectations, and is staged with 32."""
    element = pa.float32() if staged and column.element == "float" else _TYPES[column.element]
    return pa.list_(element) if column.is_list else element


def staged_schema(columns: Mapping[str, Column]) -> pa.Schema:
    """The schema of a staged part. It is sorted by name, so that the order of columns changes no fingerprint."""
    fields = [(name, arrow_type(columns[name], staged=True)) for name in sorted(columns)]
    return pa.schema([*fields, (SPLIT, pa.int8())])


def traced_schema(columns: Mapping[str, Column]) -> pa.Schema:
    """The schema of typed rows that still carry their row number, reason for quarantine and split."""
    traces = [(ROW, pa.int64()), (REASON, pa.string()), (VALUE, pa.string()), (SPLIT, pa.int8())]
    return pa.schema([*((name, arrow_type(columns[name])) for name in sorted(columns)), *traces])


def with_column(table: pa.Table, name: str, values: pa.Array | pa.ChunkedArray) -> pa.Table:
    index = table.schema.get_field_index(name)
    return table.append_column(name, values) if index < 0 else table.set_column(index, name, values)


def with_constants(table: pa.Table, values: Mapping[str, str | None]) -> pa.Table:
    """Adds a column of one text for each name that the table lacks."""
    for name, value in values.items():
        if name not in table.column_names:
            table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
    return table


def with_traces(table: pa.Table) -> pa.Table:
    """A source's cells with the columns that `reject` fills in."""
    return with_constants(table, {REASON: None, VALUE: None})


def with_split(table: pa.Table, split: str) -> pa.Table:
    return with_column(table, SPLIT, pa.array(np.full(len(table), SPLITS.index(split), np.int8)))


def with_drop(table: pa.Table, index: int) -> pa.Table:
    """Marks rows with the index of their drop."""
    return table.append_column(FILE, pa.array(np.full(len(table), index, np.int32)))


def with_notes(table: pa.Table, notes: list[str]) -> pa.Table:
    """Lets a source's cells carry sentences for the run's summary, in words that follow the drop's name."""
    return table.replace_schema_metadata({_NOTES: json.dumps(notes)}) if notes else table


def notes_of(table: pa.Table) -> list[str]:
    return json.loads((table.schema.metadata or {}).get(_NOTES, "[]"))


def reject(table: pa.Table, bad: Mask, reason: str | pa.Array, values: pa.Array | None = None) -> pa.Table:
    """Gives rows a reason for quarantine, unless they have one."""
    if not np.any(bad):
        return table
    fresh = pc.and_(pa.array(bad), table[REASON].is_null())
    table = with_column(table, REASON, pc.if_else(fresh, reason, table[REASON]))
    if values is None:
        return table
    return with_column(table, VALUE, pc.if_else(fresh, as_text(values.filter(bad), bad), table[VALUE]))


def first_fault(table: pa.Table) -> str | None:
    """Describes the first row that has a reason for quarantine, if there is one."""
    if table[REASON].null_count == len(table):
        return None
    [row] = table.select([ROW, REASON, VALUE]).filter(table[REASON].is_valid())[:1].to_pylist()
    return f"row {row[ROW]}: {row[REASON]}" + ("" if row[VALUE] is None else f": {row[VALUE][:80]!r}")
