"""Finds the records in a stream of TFRecord bytes."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_HEADER, _FOOTER = 12, 4
_length_at = struct.Struct("<Q").unpack_from


class Records(NamedTuple):
    """Whole records, still in the bytes that they came in."""

    data: bytes
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]

    def split(self) -> list[bytes]:
        data = self.data
        return [data[start:stop] for start, stop in zip(self.starts.tolist(), self.stops.tolist(), strict=True)]


def records_in(chunks: Iterator[bytes]) -> Iterator[Records]:
    """This loop costs a fraction of what a step of tf.data does per record."""
    waiting: list[bytes] = []
    size, needed = 0, _HEADER
    for chunk in chunks:
        waiting.append(chunk)
        if (size := size + len(chunk)) < needed:
            continue
        data, bounds, start, last = b"".join(waiting), [0], 0, size - _HEADER
        while start <= last:
            start += _length_at(data, start)[0] + (_HEADER + _FOOTER)
            bounds.append(start)
        needed = bounds.pop() - bounds[-1] if start > size else _HEADER
        waiting, size = [data[bounds[-1] :]], size - bounds[-1]
        if len(bounds) > 1:
            found = np.array(bounds, np.int64)
            yield Records(data, found[:-1] + _HEADER, found[1:] - _FOOTER)
    if size:
        raise ValueError("its last record is cut short")
