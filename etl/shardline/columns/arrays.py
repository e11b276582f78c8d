"""NumPy views of Arrow arrays."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardline.formats.values import NULLS

Mask = NDArray[np.bool_]
Offsets = NDArray[np.int64]


def combined(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The array in one chunk."""
    if not isinstance(array, pa.ChunkedArray):
        return array
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def mask_of(condition: pa.Array | pa.ChunkedArray) -> Mask:
    """A boolean column as a NumPy mask, in which null is false."""
    return combined(pc.fill_null(condition, False)).to_numpy(zero_copy_only=False)


def is_bytes(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_binary(kind)


def offsets_of(lengths: NDArray[np.integer]) -> Offsets:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    offsets[1:] = lengths  # summing while casting takes several times as long
    return np.cumsum(offsets, out=offsets)


def list_parts(array: pa.Array) -> tuple[Offsets, pa.Array]:
    """Offsets from 0, and the elements. A null list is empty."""
    if isinstance(array, pa.ListArray) and len(array) and not array.null_count:
        offsets = array.offsets.to_numpy().astype(np.int64)
        return offsets - offsets[0] if offsets[0] else offsets, array.flatten()
    return offsets_of(pc.list_value_length(array).fill_null(0).to_numpy()), array.flatten()


def map_parts(array: pa.MapArray) -> tuple[pa.Array, pa.StructArray]:
    """Offsets from 0, and the entries."""
    offsets = array.offsets.to_numpy() if len(array) else np.zeros(1, np.int32)
    return pa.array(offsets - offsets[0]), array.values[int(offsets[0]) : int(offsets[-1])]


def byte_parts(array: pa.Array) -> tuple[Offsets, NDArray[np.uint8]]:
    """Offsets from 0, and the bytes, of a string or binary array without nulls."""
    if not len(array):
        return np.zeros(1, np.int64), np.zeros(0, np.uint8)
    _, offsets_buffer, data = array.buffers()
    offsets = np.frombuffer(offsets_buffer, np.int32, len(array) + 1, array.offset * 4).astype(np.int64)
    return offsets - offsets[0], np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]


def binary_from(offsets: NDArray[np.integer], data: NDArray[np.generic]) -> pa.Array:
    """The inverse of `byte_parts`."""
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(np.ascontiguousarray(data))]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def segment_sums(values: NDArray[np.integer], offsets: Offsets) -> NDArray[np.uint64]:
    """The sum of each run of values, modulo 2**64."""
    totals = np.zeros(len(values) + 1, np.uint64)
    np.cumsum(values, dtype=np.uint64, out=totals[1:])
    return totals[offsets[1:]] - totals[offsets[:-1]]


def as_numbers(array: pa.Array) -> pa.Array:
    """Bools as 0 and 1, and dates and times as epoch seconds. Other types stay as they are."""
    if pa.types.is_timestamp(array.type):
        seconds = array.cast(pa.int64()).fill_null(0).to_numpy() // 1_000_000
        return pa.array(seconds, mask=mask_of(array.is_null()) if array.null_count else None)
    if pa.types.is_date(array.type):
        return pc.multiply(array.cast(pa.int32()).cast(pa.int64()), 86400)
    return array.cast(pa.int64()) if pa.types.is_boolean(array.type) else array


def graph_values(array: pa.Array, shape: Sequence[int | None]) -> tuple[Offsets, pa.Array]:
    """A staged column as the graph takes it: row offsets, and flat values with a marker for each null."""
    if not shape:
        offsets = np.arange(len(array) + 1)
    elif None in shape:
        offsets, array = list_parts(array)
    else:
        size = math.prod(filter(None, shape))
        offsets = np.arange(len(array) + 1) * size
        array = (array.fill_null([None] * size) if array.null_count else array).flatten()
    values = array.cast(pa.binary()) if is_bytes(array.type) else as_numbers(array)
    if not values.null_count:
        return offsets, values
    if is_bytes(values.type):
        return offsets, values.fill_null(NULLS["string"])
    return offsets, values.fill_null(NULLS["float32" if pa.types.is_floating(values.type) else "int64"])


def exact_values(array: pa.Array) -> tuple[Offsets, pa.Array]:
    """As `graph_values`, but with times in microseconds, and any list ragged."""
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("us"))
    shape = [None] if pa.types.is_list(array.type) else []
    return graph_values(array.cast(pa.int64()) if pa.types.is_timestamp(array.type) else array, shape)


def value_bytes(array: pa.Array) -> int:
    """The size of the values as they are staged. It does not depend on how Arrow holds them."""
    if pa.types.is_list(array.type):
        return 4 * len(array) + value_bytes(array.flatten())
    if is_bytes(array.type):
        return 4 * len(array) + (pc.sum(pc.binary_length(array)).as_py() or 0)
    return (4 if pa.types.is_floating(array.type) else 8) * len(array)


def null_unless(condition: pa.Array, values: pa.Array) -> pa.Array:
    """The values, with nulls where the condition fails."""
    return values if pc.all(condition).as_py() else pc.if_else(condition, values, pa.scalar(None, values.type))


def has_byte(text: pa.Array, wanted: bytes) -> bool:
    """Whether any cell may hold one of the bytes. Far cheaper than a search cell by cell."""
    data = (text.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
    return any(byte in data for byte in wanted)


def list_array(offsets: np.ndarray, elements: pa.Array, valid: Mask) -> pa.Array:
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), elements, mask=pa.array(~valid))


def cut_lists(offsets: Offsets, elements: pa.Array, valid: Mask, part: slice) -> pa.Array:
    """Lists, of each of which only `part` is kept: its first elements, or its last. Those not `valid` are null."""
    lengths = np.diff(offsets)
    kept = np.where(valid, np.minimum(lengths, -part.start if part.start else part.stop or 2**31), 0)
    if (kept != lengths).any():
        position = np.arange(len(elements)) - np.repeat(offsets[1:] - kept if part.start else offsets[:-1], lengths)
        elements = elements.filter((position >= 0) & (position < np.repeat(kept, lengths)))
    return list_array(offsets_of(kept), elements, valid)
