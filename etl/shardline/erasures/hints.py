"""Short hashes of stretches of bytes, computed for many at once. Only a text with a known hint is hashed in earnest."""

import functools
from collections.abc import Collection, Iterable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardline.columns.arrays import byte_parts

STEP_BYTES = 2**20  # each takes several words of scratch memory
_BITS = 24  # too few to tell a value by
_BASE = 0x9E3779B97F4A7C15
_MIXER = np.uint64(0xBF58476D1CE4E5B9)


class Stretches:
    """The hints of any stretches of up to twice `STEP_BYTES`, from the running sums of one polynomial."""

    def __init__(self, data: NDArray[np.uint8]) -> None:
        self._sums = np.zeros(len(data) + 1, np.uint64)
        np.cumsum(data * _powers(_BASE)[: len(data)], out=self._sums[1:])

    def hints(self, starts: NDArray[np.integer], stops: NDArray[np.integer]) -> NDArray[np.int64]:
        hashes = (self._sums[stops] - self._sums[starts]) * _powers(pow(_BASE, -1, 2**64))[starts]
        return (((hashes ^ (hashes >> np.uint64(31))) * _MIXER) >> np.uint64(64 - _BITS)).view(np.int64)


def hints_of(texts: pa.Array) -> NDArray[np.int64]:
    """The hint of each text or bytes of an array without nulls."""
    offsets, data = byte_parts(texts)
    if len(data) <= STEP_BYTES:
        return Stretches(data).hints(offsets[:-1], offsets[1:])
    half = len(texts) // 2
    return np.concatenate([hints_of(texts[:half]), hints_of(texts[half:])]) if half else np.zeros(1, np.int64)


def listed_hints(texts: Iterable[str | bytes]) -> list[int]:
    return np.unique(hints_of(pa.array(list(texts), pa.binary()))).tolist()


def table_of(hints: Collection[int]) -> NDArray[np.bool_]:
    """Indexed by a hint, it tells whether that is one of these. Its untouched pages take no memory."""
    table = np.zeros(2**_BITS, bool)
    table[np.fromiter(hints, np.int64, len(hints))] = True
    return table


@functools.cache
def _powers(base: int) -> NDArray[np.uint64]:
    factors = np.full(2 * STEP_BYTES + 1, base, np.uint64)
    factors[0] = 1
    return np.cumprod(factors)
