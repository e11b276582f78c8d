"""Types in which a table's values compress faster and better than in their own, and the way back from them."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

_OWN_SCHEMA = b"shardline.schema"
_INLINE_BYTES = 12  # a string view holds this many bytes itself
_NARROW_INTS = (pa.int8(), pa.int16(), pa.int32())
_SAMPLED_ROWS = 4096


def compact_schema(rows: pa.Table, *, is_all: bool) -> pa.Schema:
    """The types to store rows in. Numbers are narrowed only if these are all the rows, since later ones may not fit."""
    fields = (field.with_type(_compact_type(rows[at], is_all)) for at, field in enumerate(rows.schema))
    return pa.schema(fields, {_OWN_SCHEMA: rows.schema.serialize().to_pybytes()})


def own_schema(stored: pa.Schema) -> pa.Schema | None:
    """The types that some columns of a `compact_schema` had before. None for any other schema."""
    if (serialized := (stored.metadata or {}).get(_OWN_SCHEMA)) is None:
        return None
    own = pa.ipc.read_schema(pa.py_buffer(serialized))
    return pa.schema(map(own.field, stored.names), own.metadata)


def _compact_type(column: pa.ChunkedArray, is_all: bool) -> pa.DataType:
    if pa.types.is_string(column.type):
        # A short text's view repeats with the text, whereas offsets hardly compress.
        longest = pc.max(pc.binary_length(column[:_SAMPLED_ROWS])).as_py() or 0
        return pa.string_view() if 0 < longest <= _INLINE_BYTES else column.type
    if is_all and column.type in (pa.int64(), pa.float64()):  # parsing leaves no -0.0, which an int could not hold
        for narrow in _NARROW_INTS:
            with suppress(pa.ArrowInvalid):  # a value is too large, or is not whole
                column.cast(narrow)
                return narrow
    return column.type
