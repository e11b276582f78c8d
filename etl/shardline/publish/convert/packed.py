"""Encodes blocks of rows as one `tf.train.Example` each, column by column. docs/reference/records.md has the bytes."""

import itertools

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardline.columns.arrays import byte_parts, offsets_of
from shardline.formats.example import PACKED_ROWS
from shardline.publish.convert.block import FeatureBlock, FeatureValues
from shardline.publish.convert.examples import encode_examples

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
