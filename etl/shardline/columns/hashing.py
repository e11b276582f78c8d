"""A 64-bit hash of rows. Splits and the order of records rest on it, so it can never change.

A number hashes as SplitMix64's finaliser of its bits. Text and lists hash as the sum of their
elements' hashes, each mixed with its position.
"""

from collections.abc import Callable, Iterable
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardline.columns.arrays import Offsets, byte_parts, combined, is_bytes, list_parts, mask_of

Hashes = NDArray[np.uint64]

SPLIT_SEED, ORDER_SEED, KEY_SEED = 1, 2, 3
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_NULL = np.uint64(0x6E756C6C6E756C6C)
_STEP = 2**15  # of values mixed at once, so that the scratch memory stays in the cache


def row_hashes(table: pa.Table, columns: Iterable[str], seed: int) -> Hashes:
    """The order in which the columns are named does not matter."""
    hashes = np.full(len(table), seed, np.uint64)
    for name in sorted(columns):
        hashes *= _GOLDEN
        hashes += _hashes(combined(table[name]))
        _mixed(hashes)
    return hashes


def _mixed(hashes: Hashes) -> Hashes:
    """Mixes in place."""
    for start in range(0, len(hashes), _STEP):
        values = hashes[start : start + _STEP]
        values += _GOLDEN
        values ^= values >> np.uint64(30)
        values *= np.uint64(0xBF58476D1CE4E5B9)
        values ^= values >> np.uint64(27)
        values *= np.uint64(0x94D049BB133111EB)
        values ^= values >> np.uint64(31)
    return hashes


def _hashes(array: pa.Array) -> Hashes:
    if pa.types.is_list(array.type):
        offsets, elements = list_parts(array)
        hashes = _sequences(lambda start, stop: _hashes(elements[start:stop]), offsets)
    elif is_bytes(array.type):
        return _hashes(array.dictionary_encode())
    elif pa.types.is_dictionary(array.type):
        hashes = np.append(_texts(array.dictionary), _NULL)[array.indices.fill_null(0).to_numpy()]
    elif pa.types.is_floating(array.type):
        hashes = _mixed(array.fill_null(0).to_numpy().astype(np.float64).view(np.uint64))
    else:
        numbers = array.cast(pa.int32()) if pa.types.is_date(array.type) else array
        hashes = _mixed(numbers.cast(pa.int64(), safe=False).fill_null(0).to_numpy().astype(np.uint64))
    return np.where(mask_of(array.is_null()), _NULL, hashes) if array.null_count else hashes


def _texts(words: pa.Array) -> Hashes:
    offsets, data = byte_parts(words.cast(pa.binary()).fill_null(b""))
    return _sequences(lambda start, stop: data[start:stop].astype(np.uint64), offsets)


def _sequences(elements: Callable[[int, int], Hashes], offsets: Offsets) -> Hashes:
    """`elements` gives the hashes of a range of them."""
    lengths = np.diff(offsets)
    hashes = lengths.astype(np.uint64)
    cuts = np.unique(np.searchsorted(offsets, np.arange(0, offsets[-1], _STEP))).tolist()
    for first, last in pairwise([*cuts, len(lengths)]):
        start, stop, filled = int(offsets[first]), int(offsets[last]), np.flatnonzero(lengths[first:last]) + first
        if start < stop:
            values = (np.arange(start, stop) - np.repeat(offsets[filled], lengths[filled])).view(np.uint64)
            values *= _GOLDEN
            values += elements(start, stop)
            hashes[filled] += np.add.reduceat(_mixed(values), offsets[filled] - start)
    return _mixed(hashes)
