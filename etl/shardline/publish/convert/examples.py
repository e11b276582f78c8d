"""Encodes rows as `tf.train.Example`, column by column, with keys in sorted order."""

import functools

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardline.columns.arrays import byte_parts, offsets_of
from shardline.formats.example import BYTES_LIST, FLOAT_LIST, INT64_LIST, feature_header, field_header
from shardline.publish.convert import wire
from shardline.publish.convert.block import FeatureBlock, FeatureValues


def encode_examples(block: FeatureBlock) -> pa.Array:
    """One serialised Example for each row."""
    pieces: list[wire.RowBytes] = []
    total: NDArray[np.int64] | int = 0
    for name in sorted(block):
        kind, payload = _payload(block[name])
        lengths = wire.lengths_of(payload)
        header = wire.by_length(lengths, functools.partial(feature_header, name, kind))
        total = total + lengths + wire.lengths_of(header)
        pieces += [header, payload]
    return wire.join(
        [wire.by_length(total, functools.partial(field_header, 1)), *pieces], next(iter(block.values())).rows
    )


def _payload(values: FeatureValues) -> tuple[int, wire.RowBytes]:
    """The kind of list, and the bytes of each row's values."""
    flat = values.flat
    if isinstance(flat, pa.Array):
        headers = wire.by_length(np.diff(byte_parts(flat)[0]), functools.partial(field_header, 1))
        offsets, data = byte_parts(wire.join([headers, flat], len(flat)))
        return BYTES_LIST, wire.cut(data, offsets[values.offsets])
    if flat.dtype == np.float32:
        return FLOAT_LIST, wire.cut(flat.astype("<f4", copy=False).view(np.uint8), values.offsets * 4)
    sizes, data = wire.varints(flat.astype(np.int64, copy=False))
    return INT64_LIST, wire.cut(data, offsets_of(sizes)[values.offsets])
