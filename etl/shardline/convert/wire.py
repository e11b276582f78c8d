"""Protocol buffer and TFRecord bytes for whole columns at once.

Every header depends on a length alone. So each is made once per distinct length and then looked up,
and Arrow joins the pieces of all rows in one call.
"""

import functools
import struct
from collections.abc import Callable, Sequence
from typing import TypeAlias

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardline.arrays import binary_from, byte_parts, offsets_of

Piece: TypeAlias = bytes | pa.Array
"""The same bytes in every row, or each row's own."""

_VARINT_LIMITS = np.array([2 ** (7 * size) for size in range(1, 10)], np.uint64)


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def opening(field: int, length: int, inner: bytes = b"") -> bytes:
    """The start of a length-delimited field whose content is `inner` and `length` bytes more."""
    return bytes([field << 3 | 2]) + varint(len(inner) + length) + inner


def varints(values: NDArray[np.int64]) -> tuple[NDArray[np.intp], NDArray[np.uint8]]:
    """The size of each value's varint, and all their bytes."""
    bits = values.view(np.uint64)
    width = len(varint(int(bits.max(initial=0))))
    if width == 1:
        return np.ones(len(bits), np.intp), bits.astype(np.uint8)
    sizes = np.ones(len(bits), np.intp)
    matrix = np.empty((len(bits), width), np.uint8)
    used = np.ones((len(bits), width), bool)
    for index in range(width - 1):
        used[:, index + 1] = more = bits >= _VARINT_LIMITS[index]
        matrix[:, index] = (bits >> np.uint64(7 * index)).astype(np.uint8) & 127 | more.view(np.uint8) << 7
        sizes += more
    matrix[:, -1] = bits >> np.uint64(7 * (width - 1))
    return sizes, matrix[used]


def by_length(lengths: NDArray[np.integer], header: Callable[[int], bytes]) -> Piece:
    if not len(lengths) or (low := int(lengths.min())) == (high := int(lengths.max())):
        return header(int(lengths[0]) if len(lengths) else 0)
    if high - low < 16:
        distinct, index = np.arange(low, high + 1), lengths - low
    else:
        distinct, index = np.unique(lengths, return_inverse=True)
    return pa.array([header(length) for length in distinct.tolist()], pa.binary()).take(index)


def lengths_of(piece: Piece) -> NDArray[np.int64] | int:
    return len(piece) if isinstance(piece, bytes) else np.diff(byte_parts(piece)[0])


def rows_of(matrix: NDArray[np.uint8]) -> pa.Array:
    return binary_from(np.arange(len(matrix) + 1) * matrix.shape[1], matrix)


def join(pieces: Sequence[Piece]) -> pa.Array:
    merged: list[Piece] = []
    for piece in pieces:
        if isinstance(piece, bytes) and merged and isinstance(merged[-1], bytes):
            merged[-1] += piece
        else:
            merged.append(piece)
    return pc.binary_join_element_wise(*merged, b"")


def frame(records: pa.Array) -> pa.Array:
    """Each record between TFRecord's length header and its checksum."""
    checksums = np.fromiter(map(google_crc32c.value, records.to_numpy(zero_copy_only=False)), np.uint32, len(records))
    footers = _masked(checksums).astype("<u4").view(np.uint8).reshape(-1, 4)
    return join([by_length(np.diff(byte_parts(records)[0]), _record_header), records, rows_of(footers)])


@functools.lru_cache(maxsize=65_536)
def _record_header(length: int) -> bytes:
    size = struct.pack("<Q", length)
    return size + _masked(np.array([google_crc32c.value(size)], np.uint32)).astype("<u4").tobytes()


def _masked(checksums: NDArray[np.uint32]) -> NDArray[np.uint32]:
    return (checksums >> 15 | checksums << 17) + np.uint32(0xA282EAD8)


def regroup(sizes: NDArray[np.integer], data: NDArray[np.uint8], offsets: NDArray[np.int64]) -> pa.Array:
    """Elements of the given sizes, laid end to end, as one value per row."""
    return binary_from(offsets_of(sizes)[offsets], data)
