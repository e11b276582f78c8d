"""The bytes that hold a file's records: unpacked, or only those of one piece."""

import io
import zlib
from collections.abc import Callable
from typing import Any, BinaryIO

from xopen import xopen

from shardline.sources.text import unpacking_faults

_BUFFER_BYTES = 2**16
_XOPEN_STARTS = (b"\x1f\x8b\x08", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")


class _Reads(io.RawIOBase):
    """Lets a buffer stand before a function, since records are read a few bytes at a time."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def is_compressed(head: bytes) -> bool:
    return head.startswith(_XOPEN_STARTS) or _is_zlib(head)


def unpacked(file: BinaryIO, head: bytes, buffer_bytes: int = _BUFFER_BYTES) -> BinaryIO:
    """The content of a compressed file that begins with `head`. Reading it raises DataError where it is damaged."""
    read: Callable[[int], bytes] | None = None

    def checked(size: int) -> bytes:
        nonlocal read
        with unpacking_faults():
            read = read or (_inflating(file) if _is_zlib(head) else xopen(file, "rb", threads=0).read)
            return read(size)

    return io.BufferedReader(_Reads(checked), buffer_bytes)


def between(file: BinaryIO, start: int, stop: int) -> BinaryIO:
    file.seek(start)
    return io.BufferedReader(_Reads(lambda size: file.read(min(size, stop - file.tell()))), _BUFFER_BYTES)


def _is_zlib(head: bytes) -> bool:
    return len(head) > 1 and head[0] & 0x8F == 8 and int.from_bytes(head[:2]) % 31 == 0


def _inflating(file: BinaryIO) -> Callable[[int], bytes]:
    """Reads zlib streams end to end, as `cat` of several files leaves them."""
    stream = zlib.decompressobj()

    def read(size: int) -> bytes:
        nonlocal stream
        while True:
            packed = (stream.unused_data if stream.eof else stream.unconsumed_tail) or file.read(_BUFFER_BYTES)
            if stream.eof:
                if not packed:
                    return b""
                stream = zlib.decompressobj()
            if data := stream.decompress(packed, size):
                return data
            if not packed and not stream.eof:
                raise EOFError("the zlib stream is cut short")

    return read
