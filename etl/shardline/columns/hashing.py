"""A 64-bit hash of rows. Splits and the order of records rest on it, so it can never change.

A number hashes as SplitMix64's finaliser of its bits. Text and lists hash as the sum of their
elements' hashes, each mixed with its position.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardline.columns.arrays import Offsets, byte_parts, combined, is_bytes, list_parts, mask_of, segment_sums

Hashes = NDArray[np.uint64]

SPLIT_SEED, ORDER_SEED, KEY_SEED = 1, 2, 3
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_NULL = np.uint64(0x6E756C6C6E756C6C)
_STEP_BYTES = 2**20


def row_hashes(table: pa.Table, columns: Iterable[str], seed: int) -> Hashes:
    """The order in which the columns are named does not matter."""
    hashes = np.full(len(table), seed, np.uint64)
    for name in sorted(columns):
        hashes = _mix(hashes * _GOLDEN + _hashes(combined(table[name])))
    return hashes


def _mix(values: Hashes) -> Hashes:
    values = values + _GOLDEN
    values ^= values >> np.uint64(30)
    values *= np.uint64(0xBF58476D1CE4E5B9)
    values ^= values >> np.uint64(27)
    values *= np.uint64(0x94D049BB133111EB)
    values ^= values >> np.uint64(31)
    return values


def _hashes(array: pa.Array) -> Hashes:
    if pa.types.is_list(array.type):
        offsets, elements = list_parts(array)
        hashes = _sequences(_hashes(elements), offsets)
    elif is_bytes(array.type):
        words = array.cast(pa.binary()).fill_null(b"").dictionary_encode()
        hashes = _texts(words.dictionary)[words.indices.to_numpy()]
    elif pa.types.is_floating(array.type):
        bits = array.fill_null(0).to_numpy().astype(np.float64, copy=False)
        hashes = _mix(bits.view(np.uint64))
    else:
        numbers = array.cast(pa.int32()) if pa.types.is_date(array.type) else array
        hashes = _mix(numbers.cast(pa.int64(), safe=False).fill_null(0).to_numpy().view(np.uint64))
    return np.where(mask_of(array.is_null()), _NULL, hashes) if array.null_count else hashes


def _texts(words: pa.Array) -> Hashes:
    offsets, data = byte_parts(words)
    if len(data) > _STEP_BYTES and len(words) > 1:  # each byte takes several words of scratch memory
        return np.concatenate([_texts(words[: len(words) // 2]), _texts(words[len(words) // 2 :])])
    return _sequences(data.astype(np.uint64), offsets)


def _sequences(elements: Hashes, offsets: Offsets) -> Hashes:
    lengths = np.diff(offsets)
    positions = (np.arange(len(elements)) - np.repeat(offsets[:-1], lengths)).view(np.uint64)
    return _mix(segment_sums(_mix(elements + positions * _GOLDEN), offsets) + lengths.view(np.uint64))
