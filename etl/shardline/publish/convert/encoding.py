"""Encodes transformed rows as TFRecords in either layout, a whole column at a time."""

import functools
import io
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardline.columns.arrays import Offsets, binary_from, byte_parts, offsets_of
from shardline.formats import tfrecord
from shardline.formats.tfrecord import (
    BYTES_LIST,
    FLOAT_LIST,
    INT64_LIST,
    PACKED_ROWS,
    feature_header,
    field_header,
    varint,
)


@dataclass(frozen=True)
class FeatureValues:
    """One feature. Row i holds `flat[offsets[i]:offsets[i + 1]]`."""

    flat: NDArray[np.int64] | NDArray[np.float32] | pa.BinaryArray
    offsets: Offsets
    ragged: bool

    @property
    def rows(self) -> int:
        return len(self.offsets) - 1

    def slice(self, start: int, stop: int) -> "FeatureValues":
        offsets = self.offsets[start : stop + 1]
        return FeatureValues(self.flat[offsets[0] : offsets[-1]], offsets - offsets[0], self.ragged)


FeatureBlock = dict[str, FeatureValues]


# Protocol buffer and TFRecord bytes for whole columns at once.
# Every header depends on a length alone. So each is made once per distinct length and then looked up,
# and Arrow joins the pieces of all rows in one call.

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


def _by_length(lengths: NDArray[np.int64] | int, header: Callable[[int], bytes]) -> RowBytes:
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


def _lengths_of(piece: RowBytes) -> NDArray[np.int64] | int:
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
    return join([_by_length(lengths, _record_header), records, footers], len(records))


@functools.lru_cache(maxsize=65_536)
def _record_header(length: int) -> bytes:
    return tfrecord.header(length, google_crc32c.value)


# Encodes rows as `tf.train.Example`, column by column, with keys in sorted order.


def encode_examples(block: FeatureBlock) -> pa.Array:
    """One serialised Example for each row."""
    pieces: list[RowBytes] = []
    total: NDArray[np.int64] | int = 0
    for name in sorted(block):
        kind, payload = _payload(block[name])
        lengths = _lengths_of(payload)
        header = _by_length(lengths, functools.partial(feature_header, name, kind))
        total = total + lengths + _lengths_of(header)
        pieces += [header, payload]
    return join([_by_length(total, functools.partial(field_header, 1)), *pieces], next(iter(block.values())).rows)


def _payload(values: FeatureValues) -> tuple[int, RowBytes]:
    """The kind of list, and the bytes of each row's values."""
    flat = values.flat
    if isinstance(flat, pa.Array):
        headers = _by_length(np.diff(byte_parts(flat)[0]), functools.partial(field_header, 1))
        offsets, data = byte_parts(join([headers, flat], len(flat)))
        return BYTES_LIST, cut(data, offsets[values.offsets])
    if flat.dtype == np.float32:
        return FLOAT_LIST, cut(flat.astype("<f4", copy=False).view(np.uint8), values.offsets * 4)
    sizes, data = varints(flat.astype(np.int64, copy=False))
    return INT64_LIST, cut(data, offsets_of(sizes)[values.offsets])


# Encodes blocks of rows as one `tf.train.Example` each, column by column. docs/reference/records.md has the bytes.

_RECORD_BYTES = 2**20


def encode_packed(block: FeatureBlock, shard_size: int) -> tuple[pa.Array, NDArray[np.int64]]:
    """The serialised records, and the number of rows in each."""
    cuts = _cuts(block, min(_RECORD_BYTES, shard_size // 8))
    rows = np.diff(cuts)
    entries = {PACKED_ROWS: FeatureValues(rows, np.arange(len(cuts)), ragged=False)}
    for name, values in block.items():
        lists = [_bytes_list(values.slice(start, stop)) for start, stop in itertools.pairwise(cuts)]
        entries[name] = FeatureValues(
            pa.concat_arrays(lists), offsets_of(np.array([len(a) for a in lists])), ragged=True
        )
    return encode_examples(entries), rows


def _cuts(block: FeatureBlock, most_bytes: int) -> list[int]:
    """The row at which each record starts, and the end. Only a single row may take more than `most_bytes`."""
    ends = np.sum([_byte_offsets(values) for values in block.values()], axis=0)
    cuts = [0]
    while cuts[-1] < len(ends) - 1:
        cuts.append(max(int(np.searchsorted(ends, ends[cuts[-1]] + most_bytes, "right")) - 1, cuts[-1] + 1))
    return cuts


def _byte_offsets(values: FeatureValues) -> NDArray[np.int64]:
    """An upper bound on the bytes before each row."""
    lengths = np.arange(values.rows + 1) * (4 if values.ragged else 0)
    if isinstance(values.flat, pa.Array):
        return lengths + byte_parts(values.flat)[0][values.offsets] + 6 * values.offsets
    return lengths + values.offsets * values.flat.itemsize


def _bytes_list(values: FeatureValues) -> pa.Array:
    lengths = [_narrow(np.diff(values.offsets))] if values.ragged else []
    flat = values.flat
    if isinstance(flat, pa.Array):
        return pa.concat_arrays([pa.array(lengths, pa.binary()), flat])
    numbers = flat.astype("<f4", copy=False).tobytes() if flat.dtype == np.float32 else _narrow(flat)
    return pa.array([*lengths, numbers], pa.binary())


def _narrow(numbers: NDArray[np.int64] | NDArray[np.float32]) -> bytes:
    """Ints in the smallest width, of 1, 2, 4 or 8 bytes, that holds them all."""
    reach = max(int(numbers.max(initial=0)), ~int(numbers.min(initial=0)))
    width = next(width for width in (1, 2, 4, 8) if reach < 2 ** (8 * width - 1))
    return numbers.astype(f"<i{width}").tobytes()
