"""Encodes rows as `tf.train.Example`, column by column, with keys in sorted order."""

import functools

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardline.arrays import byte_parts, offsets_of
from shardline.convert import wire
from shardline.convert.columns import Block, Values

_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1, 2, 3


def encode_examples(block: Block) -> pa.Array:
    """One serialised Example for each row."""
    pieces: list[wire.Piece] = []
    total: NDArray[np.int64] | int = 0
    for name in sorted(block):
        kind, payload = _payload(block[name])
        lengths = wire.lengths_of(payload)
        header = wire.by_length(lengths, functools.partial(_entry_header, name, kind))
        total = total + lengths + wire.lengths_of(header)
        pieces += [header, payload]
    return wire.join(
        [wire.by_length(total, functools.partial(wire.opening, 1)), *pieces], next(iter(block.values())).rows
    )


def _payload(values: Values) -> tuple[int, wire.Piece]:
    """The kind of list, and the bytes of each row's values."""
    flat = values.flat
    if isinstance(flat, pa.Array):
        headers = wire.by_length(np.diff(byte_parts(flat)[0]), functools.partial(wire.opening, 1))
        offsets, data = byte_parts(wire.join([headers, flat], len(flat)))
        return _BYTES_LIST, wire.cut(data, offsets[values.offsets])
    if flat.dtype == np.float32:
        return _FLOAT_LIST, wire.cut(flat.astype("<f4", copy=False).view(np.uint8), values.offsets * 4)
    sizes, data = wire.varints(flat.astype(np.int64, copy=False))
    return _INT64_LIST, wire.cut(data, offsets_of(sizes)[values.offsets])


@functools.lru_cache(maxsize=65_536)
def _entry_header(name: str, kind: int, length: int) -> bytes:
    """All of one entry of the feature map that precedes `length` bytes of values."""
    packed = wire.opening(1, length) if length and kind != _BYTES_LIST else b""
    feature = wire.opening(2, length, wire.opening(kind, length, packed))
    return wire.opening(1, length, wire.opening(1, 0, name.encode()) + feature)
