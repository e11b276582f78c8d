"""Protocol buffer and TFRecord bytes for whole columns at once.

Every header depends on a length alone. So each is made once per distinct length and then looked up,
and Arrow joins the pieces of all rows in one call.
"""

import functools
import io
import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardline.columns.arrays import binary_from, byte_parts
from shardline.formats import tfrecord
from shardline.formats.example import varint

RowBytes: TypeAlias = bytes | NDArray[np.uint8] | pa.Array
"""The same bytes in every row, a matrix of equally many in each, or any number in each."""

_VARINT_LIMITS = np.array([2 ** (7 * size) for size in range(1, 10)], np.uint64)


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


def by_length(lengths: NDArray[np.int64] | int, header: Callable[[int], bytes]) -> RowBytes:
    """Each row's header, from the length of what follows it."""
    if isinstance(lengths, int):
        return header(lengths)
    if not len(lengths) or (low := int(lengths.min())) == (high := int(lengths.max())):
        return header(int(lengths[0]) if len(lengths) else 0)
    if high - low < 16:
        distinct, index = np.arange(low, high + 1), lengths - low
    else:
        distinct, index = np.unique(lengths, return_inverse=True)
    return pa.array([header(length) for length in distinct.tolist()], pa.binary()).take(index)


def lengths_of(piece: RowBytes) -> NDArray[np.int64] | int:
    if isinstance(piece, pa.Array):
        return np.diff(byte_parts(piece)[0])
    return len(piece) if isinstance(piece, bytes) else piece.shape[1]


def cut(data: NDArray[np.uint8], offsets: NDArray[np.int64]) -> RowBytes:
    """Bytes laid end to end, as one value per row."""
    lengths = np.diff(offsets)
    return data.reshape(len(lengths), lengths[0]) if (lengths == lengths[0]).all() else binary_from(offsets, data)


def join(pieces: Sequence[RowBytes], rows: int) -> pa.Array:
    """Arrow's cost is per piece and row, so neighbours of one width are first laid side by side."""
    arrays = []
    for varying, run in itertools.groupby(pieces, lambda piece: isinstance(piece, pa.Array)):
        neighbours = list(run)
        arrays += neighbours if varying else [_side_by_side(neighbours, rows)]
    return arrays[0] if len(arrays) == 1 else pc.binary_join_element_wise(*arrays, b"")


def _side_by_side(pieces: list[RowBytes], rows: int) -> pa.Array:
    template = b"".join(piece if isinstance(piece, bytes) else bytes(piece.shape[1]) for piece in pieces)
    matrix = np.tile(np.frombuffer(template, np.uint8), (rows, 1))
    start = 0
    for piece in pieces:
        width = len(piece) if isinstance(piece, bytes) else piece.shape[1]
        if width and not isinstance(piece, bytes):
            matrix[:, start : start + width].view(f"V{width}")[:] = piece.view(f"V{width}")
        start += width
    return binary_from(np.arange(rows + 1) * len(template), matrix)


def frame(records: pa.Array) -> pa.Array:
    """Each record between TFRecord's length header and its checksum."""
    offsets, data = byte_parts(records)
    lengths = np.diff(offsets)
    # Each record is freed before the next is read, which takes half the time of having them all as objects.
    each = map(io.BytesIO(data.data).read, lengths.tolist())
    checksums = np.fromiter(map(google_crc32c.value, each), np.uint32, len(records))
    footers = tfrecord.masked(checksums).astype("<u4").view(np.uint8).reshape(-1, 4)
    return join([by_length(lengths, _record_header), records, footers], len(records))


@functools.lru_cache(maxsize=65_536)
def _record_header(length: int) -> bytes:
    return tfrecord.header(length, google_crc32c.value)
