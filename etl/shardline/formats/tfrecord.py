"""The bytes of a shard: TFRecord framing, and the protocol buffer of a `tf.train.Example` as Shardline writes it."""

import functools
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

HEADER_BYTES = 12
FOOTER_BYTES = 4
SUFFIXES = {"gzip": ".tfrecord.gz", "zlib": ".tfrecord.zz", "none": ".tfrecord"}
WINDOW_BITS = {"gzip": 31, "zlib": 15}
"""What zlib calls each compression. Its gzip header holds no time or name, unlike that of the gzip module."""

_LENGTH = struct.Struct("<Q")
_MASK = 0xA282EAD8


def masked(crc: Any) -> Any:
    """A CRC-32C as a record stores it. It takes an int, or a NumPy array of uint32."""
    return ((crc >> 15 | crc << 17) + _MASK) & 0xFFFFFFFF


def unmasked(stored: Any) -> Any:
    """The inverse of `masked`."""
    rotated = (stored - _MASK) & 0xFFFFFFFF
    return (rotated << 15 | rotated >> 17) & 0xFFFFFFFF


def header(length: int, crc32c: Callable[[bytes], int]) -> bytes:
    """The bytes that precede a record. The standard library has no CRC-32C, so the caller brings one."""
    size = _LENGTH.pack(length)
    return size + struct.pack("<I", masked(crc32c(size)))


def scan(chunks: Iterable[bytes]) -> Iterator[tuple[bytes, list[int]]]:
    """Finds the whole records in a stream, without copying each.

    It yields bytes with their bounds: the n-th record, with its header and footer, lies from bound n to bound n + 1.
    """
    length_at = _LENGTH.unpack_from
    waiting: list[bytes] = []
    size, needed = 0, HEADER_BYTES
    for chunk in chunks:
        waiting.append(chunk)
        size += len(chunk)
        if size < needed:
            continue
        data, bounds = b"".join(waiting), [0]
        end, last_header, overhead = 0, size - HEADER_BYTES, HEADER_BYTES + FOOTER_BYTES
        while end <= last_header:
            end += length_at(data, end)[0] + overhead
            bounds.append(end)
        needed = HEADER_BYTES
        if end > size:  # the last record goes on in a later chunk
            bounds.pop()
            needed = end - bounds[-1]
        waiting, size = [data[bounds[-1] :]], size - bounds[-1]
        if len(bounds) > 1:
            yield data, bounds
    if size:
        raise ValueError("its last record is cut short")


# The protocol buffer bytes of a `tf.train.Example`, as Shardline writes them.
# docs/reference/records.md describes them.

_Bytes = TypeVar("_Bytes", bytes, memoryview)

# The field numbers of a feature's three kinds of list.
BYTES_LIST, FLOAT_LIST, INT64_LIST = 1, 2, 3
PACKED_ROWS = "__rows"
"""The feature that says how many rows a record of the `packed` layout holds."""


def varint(number: int) -> bytes:
    if number < 128:
        return bytes([number])
    return bytes([number & 127 | 128]) + varint(number >> 7)


def field_header(number: int, length: int, inner: bytes = b"") -> bytes:
    """The start of a length-delimited field whose content is `inner` and `length` bytes more."""
    return bytes([number << 3 | 2]) + varint(len(inner) + length) + inner


@functools.lru_cache(maxsize=65_536)
def feature_header(name: str, kind: int, length: int) -> bytes:
    """The bytes of one entry of the feature map that precede its `length` bytes of values."""
    numbers = field_header(1, length) if length and kind != BYTES_LIST else b""
    feature = field_header(2, length, field_header(kind, length, numbers))
    return field_header(1, length, field_header(1, 0, name.encode()) + feature)


class PackedRecord:
    """One record of the `packed` layout. Raises ValueError or LookupError if its bytes are anything else."""

    def __init__(self, data: bytes, start: int, stop: int) -> None:
        self._data = data
        self._lists: dict[bytes, tuple[int, int]] = {}
        entry, end = self._content(start)
        while entry < end:
            key, entry = self._content(entry)
            name_start, name_stop = self._content(key)
            feature, _ = self._content(name_stop)
            self._lists[data[name_start:name_stop]] = self._content(feature)
        if not entry == end == stop:
            raise ValueError("a record is not a whole Example")

    @property
    def rows(self) -> int:
        [count] = self.values(PACKED_ROWS)
        return _read_varint(count, 0)[0]

    def values(self, name: str) -> list[bytes]:
        """The byte strings in a feature's list."""
        return byte_strings(self._data, *self._lists[name.encode()])

    def views(self, name: str) -> list[memoryview]:
        """Those bytes as views, which copy nothing."""
        return byte_strings(memoryview(self._data), *self._lists[name.encode()])

    def _content(self, at: int) -> tuple[int, int]:
        """Where the content of the length-delimited field at `at` starts and stops."""
        size, start = _read_varint(self._data, at + 1)
        return start, start + size


def byte_strings(data: _Bytes, at: int, stop: int) -> list[_Bytes]:
    """The values of the bytes list whose content lies there."""
    found = []
    while at < stop:
        size, start = data[at + 1], at + 2
        if size > 127:  # most texts are shorter, and a call for each would double the time
            size, start = _read_varint(data, at + 1)
        at = start + size
        found.append(data[start:at])
    return found


def _read_varint(data: bytes | memoryview, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = 0
    for shift in range(0, 70, 7):
        number |= (data[at] & 127) << shift
        at += 1
        if data[at - 1] < 128:
            return number, at
    raise ValueError("a record holds a number of over ten bytes")
