"""Counts the rows in a shard's file, without TensorFlow."""

import struct
from typing import BinaryIO

from isal import isal_zlib

from shardline.convert.item import WINDOW_BITS
from shardline.manifest import Compression, Layout

_ROWS_ENTRY = b"\n\x06__rows"


def count_rows(file: BinaryIO, compression: Compression, layout: Layout) -> int:
    bits = WINDOW_BITS.get(compression)
    inflater = isal_zlib.decompressobj(bits) if bits else None
    data, rows = b"", 0
    while chunk := file.read(2**20):
        data += inflater.decompress(chunk) if inflater else chunk
        start = 0
        while start + 8 <= len(data) and (end := start + 16 + struct.unpack_from("<Q", data, start)[0]) <= len(data):
            rows += _packed_rows(data, start + 12) if layout == "packed" else 1
            start = end
        data = data[start:]
    return rows


def _packed_rows(data: bytes, start: int) -> int:
    """Steps over the Example's entries to the one that holds the count, after 6 bytes of headers."""
    _, entry = _varint(data, start + 1)
    while True:
        length, key = _varint(data, entry + 1)
        if data.startswith(_ROWS_ENTRY, key):
            return _varint(data, key + len(_ROWS_ENTRY) + 6)[0]
        entry = key + length


def _varint(data: bytes, start: int) -> tuple[int, int]:
    """The number, and where it ends."""
    if data[start] < 128:
        return data[start], start + 1
    rest, end = _varint(data, start + 1)
    return data[start] & 127 | rest << 7, end
