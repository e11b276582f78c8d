"""Brings every Arrow type to one of the few that the rest of the code knows, as values enter.

Those are null, bool, integers, float32 and float64, decimal128 and decimal256, string, binary, date32, times,
timestamps, durations, and lists, structs and maps of them. A union stays, and no column can hold it.
"""

import json

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import combined, list_array, list_parts, map_parts, mask_of, offsets_of
from shardline.errors import DataError

_CASTS = {
    pa.large_string().id: pa.string(),
    pa.string_view().id: pa.string(),
    pa.large_binary().id: pa.binary(),
    pa.binary_view().id: pa.binary(),
    pa.binary(1).id: pa.binary(),
    pa.float16().id: pa.float32(),
    pa.date64().id: pa.date32(),
}
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
_WRAPPERS = (pa.BaseExtensionType, pa.DictionaryType, pa.RunEndEncodedType)
_SMALL_DECIMALS = (pa.Decimal32Type, pa.Decimal64Type)
_EXTENSION, _PARAMETERS = b"ARROW:extension:name", b"ARROW:extension:metadata"
_PERIOD = b"pandas.period"
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)


def plain_table(table: pa.Table) -> pa.Table:
    if all(map(_is_plain, table.schema)):
        return table
    pairs = zip(table.schema, table.columns, strict=True)
    columns = [values if _is_plain(field) else _plain_field(field, values) for field, values in pairs]
    return pa.table(columns, pa.schema(map(_field_for, table.schema, columns), table.schema.metadata))


def plain_schema(schema: pa.Schema) -> pa.Schema:
    return plain_table(pa.Table.from_batches([], schema)).schema


def plain(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    return _plain_field(pa.field("", values.type), values)


def _field_for(given: pa.Field, values: pa.Array | pa.ChunkedArray) -> pa.Field:
    """It keeps its metadata, such as the id by which Delta may know it."""
    kept = {key: value for key, value in (given.metadata or {}).items() if key not in (_EXTENSION, _PARAMETERS)}
    return pa.field(given.name, values.type, metadata=kept or None)


def _is_plain(field: pa.Field) -> bool:
    kind = field.type
    if kind.num_fields and isinstance(kind, pa.ListType | pa.StructType | pa.MapType):
        return not _is_variant(kind) and all(_is_plain(kind.field(at)) for at in range(kind.num_fields))
    is_foreign = kind.id in _CASTS or isinstance(kind, (*_LISTS, *_WRAPPERS, *_SMALL_DECIMALS))
    return not is_foreign and (field.metadata or {}).get(_EXTENSION) != _PERIOD


def _plain_field(field: pa.Field, cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    if _is_plain(field):
        return combined(cells)
    if isinstance(cells, pa.ChunkedArray):  # not every type's chunks can be joined
        chunks = cells.chunks or [pa.nulls(0, cells.type)]
        return combined(pa.chunked_array([_plain_field(field, chunk) for chunk in chunks]))
    kind = cells.type
    if kind.id in _CASTS:
        return cells.cast(_CASTS[kind.id], safe=False) if pa.types.is_date(kind) else cells.cast(_CASTS[kind.id])
    if isinstance(kind, _SMALL_DECIMALS):
        return cells.cast(pa.decimal128(kind.precision, kind.scale))
    if isinstance(kind, pa.DictionaryType):
        return plain(cells.dictionary).take(cells.indices)
    if isinstance(kind, pa.RunEndEncodedType):
        rows = np.arange(cells.offset, cells.offset + len(cells))
        return plain(cells.values).take(np.searchsorted(cells.run_ends.to_numpy(), rows, side="right"))
    if isinstance(kind, pa.BaseExtensionType):
        return _extension(cells)
    if isinstance(kind, pa.MapType):
        return _map(cells)
    if isinstance(kind, _LISTS):
        offsets, elements = list_parts(cells)
        return list_array(offsets, _plain_field(kind.value_field, elements), mask_of(cells.is_valid()))
    if isinstance(kind, pa.StructType):
        fields = [_plain_field(own, values) for own, values in zip(kind, cells.flatten(), strict=True)]
        struct = pa.StructArray.from_arrays(fields, fields=list(map(_field_for, kind, fields)), mask=cells.is_null())
        return variants_as_json(struct) if _is_variant(kind) else struct
    return _period_starts(cells, field.metadata[_PARAMETERS])


def _map(cells: pa.MapArray) -> pa.MapArray:
    offsets, entries = map_parts(cells)
    keys, items = map(_plain_field, entries.type, entries.flatten())
    return pa.MapArray.from_arrays(offsets, keys, items, mask=cells.is_null())


def _extension(cells: pa.ExtensionArray) -> pa.Array:
    kind, stored = cells.type, plain(cells.storage)
    if isinstance(kind, pa.UuidType):
        return _uuid_texts(stored)
    if isinstance(kind, pa.Bool8Type):
        return pc.not_equal(stored, 0)
    if isinstance(kind, pa.FixedShapeTensorType):
        return _tensors(stored, kind)
    if kind.extension_name == _PERIOD.decode():
        return _period_starts(stored, kind.__arrow_ext_serialize__())
    return stored


def _tensors(flat: pa.Array, kind: pa.FixedShapeTensorType) -> pa.Array:
    """As nested lists, whose axes are in the order that the tensor's users see."""
    values, axes = flat.flatten(), kind.permutation or range(len(kind.shape))
    if kind.permutation:
        order = np.arange(len(values)).reshape(-1, *kind.shape).transpose(0, *(1 + axis for axis in axes))
        values = values.take(order.reshape(-1))
    outer, *inner = [kind.shape[axis] for axis in axes] or [1]
    for size in reversed(inner):
        values = pa.ListArray.from_arrays(pa.array(np.arange(0, len(values) + 1, size), pa.int32()), values)
    valid = mask_of(flat.is_valid())
    return list_array(offsets_of(valid * outer), values, valid)


def _uuid_texts(cells: pa.Array) -> pa.Array:
    octets = np.frombuffer(cells.fill_null(bytes(16)).cast(pa.binary(16)).buffers()[1] or b"", np.uint8)
    octets = octets[: 16 * len(cells)]
    digits = np.stack([_HEX[octets >> 4], _HEX[octets & 15]], axis=1).reshape(-1, 32)
    data = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1)
    offsets = offsets_of(np.full(len(cells), 36)).astype(np.int32)
    texts = pa.StringArray.from_buffers(len(cells), pa.py_buffer(offsets), pa.py_buffer(data.tobytes()))
    return pc.if_else(cells.is_valid(), texts, None)


def _period_starts(ordinals: pa.Array, parameters: bytes) -> pa.Array:
    """pandas stores a month or a day as its number since 1970."""
    import pandas as pd

    periods = pd.PeriodIndex.from_ordinals(ordinals.fill_null(0).to_numpy(), freq=json.loads(parameters)["freq"])
    return pa.array(periods.to_timestamp().to_numpy(), mask=mask_of(ordinals.is_null()))


def _is_variant(kind: pa.DataType) -> bool:
    """Arrow's reader drops Parquet's annotation of a variant, so the layout has to tell."""
    if not isinstance(kind, pa.StructType) or kind.num_fields not in (2, 3):
        return False
    fields = {field.name: field for field in kind}
    if "metadata" not in fields or not fields.keys() <= {"metadata", "value", "typed_value"}:
        return False
    return not fields["metadata"].nullable and "binary" in str(fields["metadata"].type)


def variants_as_json(cells: pa.StructArray) -> pa.Array:
    """`cells` are of Parquet's and Delta's type Variant, shredded or not."""
    with duckdb.connect(config={"threads": 1}) as database:
        try:
            relation = database.from_arrow(pa.table({"cell": cells}))
            return combined(relation.project(f"({_variant_sql('cell', cells.type)})::VARCHAR").to_arrow_table()[0])
        except duckdb.Error as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise DataError(f"it has a variant that cannot be decoded ({cause}). Write that column as JSON.") from None


def _variant_sql(node: str, kind: pa.StructType) -> str:
    """A node keeps its value in `typed_value` as far as that type allows, and the rest encoded in `value`."""
    fields = {field.name: field.type for field in kind}
    rest = f"variant_bytes_to_variant(cell.metadata || {node}.value)::JSON" if "value" in fields else "NULL::JSON"
    typed, shredded = f"{node}.typed_value", fields.get("typed_value")
    if isinstance(shredded, pa.StructType):
        pairs = (
            f"""'{field.name.replace("'", "''")}', {_variant_sql(f"struct_extract_at({typed}, {at})", field.type)}"""
            for at, field in enumerate(shredded, 1)
        )
        whole = f"json_merge_patch(coalesce({rest}, '{{}}'), json_object({', '.join(pairs)}))"
    elif isinstance(shredded, pa.ListType):
        whole = f"to_json(list_transform({typed}, lambda item: {_variant_sql('item', shredded.value_type)}))"
    else:
        whole = f"to_json({typed})"
    return f"CASE WHEN {typed} IS NULL THEN {rest} ELSE {whole} END" if shredded else rest
