"""Types in which a table's values compress faster and better than in their own, and the way back from them."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_OWN_SCHEMA = b"shardline.schema"
_INLINE_BYTES = 12  # a string view holds this many bytes itself
_NARROW_INTS = (pa.int8(), pa.int16(), pa.int32())
_SAMPLED_ROWS = 4096


def compact_schema(rows: pa.Table, *, is_all: bool) -> pa.Schema:
    """The types to store rows in. Unless these are all the rows, later ones get room, but still may not fit."""
    ints = _NARROW_INTS if is_all else _NARROW_INTS[-1:]
    fields = (field.with_type(_compact_type(rows[at], ints)) for at, field in enumerate(rows.schema))
    return pa.schema(fields, (rows.schema.metadata or {}) | {_OWN_SCHEMA: rows.schema.serialize().to_pybytes()})


def own_schema(stored: pa.Schema) -> pa.Schema | None:
    """The types that some columns of a `compact_schema` had before. None for any other schema."""
    if (serialized := (stored.metadata or {}).get(_OWN_SCHEMA)) is None:
        return None
    own = pa.ipc.read_schema(pa.py_buffer(serialized))
    return pa.schema(map(own.field, stored.names), own.metadata)


def compacted(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Raises ArrowInvalid if a value does not fit."""
    return pa.record_batch(list(map(_as_type, batch.columns, schema.types)), schema=schema)


def _compact_type(column: pa.ChunkedArray, ints: tuple[pa.DataType, ...]) -> pa.DataType:
    if pa.types.is_string(column.type):
        # A short text's view repeats with the text, whereas offsets hardly compress.
        longest = pc.max(pc.binary_length(column[:_SAMPLED_ROWS])).as_py() or 0
        return pa.string_view() if 0 < longest <= _INLINE_BYTES else column.type
    narrower = {
        pa.int64(): ints,
        pa.float64(): (*ints, pa.float32()),  # parsing leaves no -0.0, which an int could not hold
        pa.list_(pa.float64()): (pa.list_(pa.float32()),),
    }
    for narrow in narrower.get(column.type, ()):
        with suppress(pa.ArrowInvalid):
            for chunk in column.chunks:
                _as_type(chunk, narrow)
            return narrow
    return column.type


def _as_type(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if kind == array.type:
        return array
    # A view of a slice would take along the text of the rows around it.
    cast = (pa.concat_arrays([array]) if kind == pa.string_view() else array).cast(kind)
    if kind in (pa.float32(), pa.list_(pa.float32())):  # Arrow rounds these without a word
        wide, narrow = (one.flatten() if pa.types.is_list(kind) else one for one in (array, cast))
        if not np.array_equal(wide.drop_null().to_numpy(), narrow.drop_null().to_numpy()):
            raise pa.ArrowInvalid("32 bits do not hold the values")
    return cast
