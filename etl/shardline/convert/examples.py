"""Encodes rows as `tf.train.Example`, column by column, with keys in sorted order."""

import functools

import numpy as np
import pyarrow as pa

from shardline.arrays import binary_from, byte_parts
from shardline.convert import wire
from shardline.convert.columns import Block, Values

_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1, 2, 3


def encode_examples(block: Block) -> pa.Array:
    """One serialised Example for each row."""
    pieces: list[wire.Piece] = []
    total = np.zeros(next(iter(block.values())).rows, np.int64)
    for name in sorted(block):
        kind, payload = _payload(block[name])
        lengths = np.diff(byte_parts(payload)[0])
        header = wire.by_length(lengths, functools.partial(_entry_header, name, kind))
        total = total + lengths + wire.lengths_of(header)
        pieces += [header, payload]
    return wire.join([wire.by_length(total, functools.partial(wire.opening, 1)), *pieces])


def _payload(values: Values) -> tuple[int, pa.Array]:
    """The kind of list, and the bytes of each row's values."""
    flat = values.flat
    if isinstance(flat, pa.Array):
        headers = wire.by_length(np.diff(byte_parts(flat)[0]), functools.partial(wire.opening, 1))
        offsets, data = byte_parts(wire.join([headers, flat]))
        return _BYTES_LIST, binary_from(offsets[values.offsets], data)
    if flat.dtype == np.float32:
        return _FLOAT_LIST, binary_from(values.offsets * 4, flat.astype("<f4", copy=False))
    return _INT64_LIST, wire.regroup(*wire.varints(flat.astype(np.int64, copy=False)), values.offsets)


@functools.lru_cache(maxsize=65_536)
def _entry_header(name: str, kind: int, length: int) -> bytes:
    """All of one entry of the feature map that precedes `length` bytes of values."""
    packed = wire.opening(1, length) if length and kind != _BYTES_LIST else b""
    feature = wire.opening(2, length, wire.opening(kind, length, packed))
    return wire.opening(1, length, wire.opening(1, 0, name.encode()) + feature)
