"""Finds the records in a shard's bytes, and checks their CRC-32Cs."""

import functools
import itertools
import threading
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardline.formats import tfrecord
from shardline.formats.manifest import Compression

try:
    from isal import isal_zlib as zlib  # about three times as fast
except ImportError:
    import zlib  # type: ignore[no-redef]

_INFLATED_BYTES = 2**20
_INFLATE_ERROR: Any = zlib.error


class RecordSpans(NamedTuple):
    """Whole records, still in the bytes that they came in."""

    data: bytes
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]

    def spans(self) -> Iterator[tuple[int, int]]:
        return zip(self.starts.tolist(), self.stops.tolist(), strict=True)

    def as_bytes(self) -> list[bytes]:
        data = self.data
        return [data[start:stop] for start, stop in self.spans()]


def records_in(chunks: Iterable[bytes], compression: Compression = "none", least: int = 0) -> Iterator[RecordSpans]:
    """The records of a shard, about `least` bytes or more at a time. Raises ValueError if the bytes are damaged."""
    chunks = chunks if compression == "none" else _inflated(chunks, compression)
    for data, bounds in tfrecord.scan(_joined(chunks, least) if least > _INFLATED_BYTES else chunks):
        edges = np.array(bounds, np.int64)
        yield RecordSpans(data, edges[:-1] + tfrecord.HEADER_BYTES, edges[1:] - tfrecord.FOOTER_BYTES)


def _joined(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    held = []
    for chunk in chunks:
        held.append(chunk)
        if sum(map(len, held)) >= size:
            yield b"".join(held)
            held = []
    yield b"".join(held)


def _inflated(chunks: Iterable[bytes], compression: Compression) -> Iterator[bytes]:
    inflater = zlib.decompressobj(tfrecord.WINDOW_BITS[compression])
    try:
        for chunk in chunks:
            while chunk:
                if inflater.eof:  # gzip members may be joined
                    inflater = zlib.decompressobj(tfrecord.WINDOW_BITS[compression])
                yield inflater.decompress(chunk, _INFLATED_BYTES)
                chunk = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
        yield inflater.flush()
    except _INFLATE_ERROR as error:
        raise ValueError(str(error)) from None
    if not inflater.eof:
        raise ValueError("it ends early")


# Checks the CRC-32Cs of many records at once, with NumPy alone.
# A message followed by its CRC is, as a polynomial over GF(2), a multiple of the CRC's own. So are such messages laid
# end to end, and one division checks them all. It is done by folding the bytes with a multiple that has only four
# terms.

_POLYNOMIAL = 0x11EDC6F41
# It divides x**6777 + x**484 + x**100 + 1, and so does that with all exponents times any power of two.
_DEGREE = 6777
_SHIFTS = (_DEGREE - 484, _DEGREE - 100, _DEGREE)


class _Scratch(threading.local):
    """Memory that each thread uses again, since fresh pages would cost more than the check."""

    buffer = np.empty(0, np.uint8)

    def copy_of(self, data: bytes, size: int) -> NDArray[np.uint8]:
        if len(self.buffer) < size:
            self.buffer = np.empty(2 * size, np.uint8)
        self.buffer[:size] = np.frombuffer(data, np.uint8, size)
        return self.buffer[:size]


_scratch = _Scratch()


def check_records(records: RecordSpans) -> None:
    """Raises ValueError if the checksum of a record, or of its length, is wrong. The records must fill their bytes."""
    data = _scratch.copy_of(records.data, int(records.stops[-1]) + tfrecord.FOOTER_BYTES)
    words = np.ndarray(len(data) - 3, "<u4", data, strides=(1,))
    # A CRC-32C inverts its message's first four bytes, and its own result.
    for checksums in (records.starts - tfrecord.FOOTER_BYTES, records.stops):
        words[checksums] = ~tfrecord.unmasked(words[checksums])
    for messages in (records.starts - tfrecord.HEADER_BYTES, records.starts):
        words[messages] = ~words[messages]
    bits = np.unpackbits(_folded(data), bitorder="little")
    if np.bitwise_xor.reduce(_remainders()[-len(bits) :] * bits):
        raise ValueError("a record does not have the checksum that is stored with it")


def _folded(data: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """At most _DEGREE bytes that leave the same remainder. It overwrites `data`."""
    while len(data) > _DEGREE:
        scale = 2 ** (((len(data) - 1) // _DEGREE).bit_length() - 1)
        front = data[: min(len(data) - _DEGREE * scale, _SHIFTS[0] * scale)]
        for shift in _SHIFTS:
            data[shift * scale : shift * scale + len(front)] ^= front
        data = data[len(front) :]
    return data


@functools.cache
def _remainders() -> NDArray[np.uint32]:
    """What each bit of _DEGREE bytes leaves, from the highest power of x down."""
    powers = itertools.accumulate(range(8 * _DEGREE - 1), lambda at, _: at << 1 ^ _POLYNOMIAL * (at >> 31), initial=1)
    return np.fromiter(powers, np.uint32)[::-1].copy()
