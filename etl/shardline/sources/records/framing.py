"""Finds the records in a file, and tells the two formats apart. docs/reference/record-files.md describes both."""

import io
import os
import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import google_crc32c
from xopen import xopen

from shardline.errors import DataError
from shardline.formats import tfrecord
from shardline.sources.base import Piece
from shardline.sources.text import unpacking_faults

# The bytes that hold a file's records: unpacked, or only those of one piece.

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


def _is_compressed(head: bytes) -> bool:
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


MAX_RECORD_BYTES = 64 * 2**20
_HEAD_BYTES = 32
_LENGTH_BYTES = 8


class Framing(ABC):
    """How one format lays its records end to end. In both, a header begins with the record's length."""

    kind: str
    title: str
    message: str
    """What a record holds."""
    header_bytes: int
    footer_bytes: int

    @abstractmethod
    def begins(self, head: bytes) -> bool:
        """Whether these are the first bytes of such a file, not compressed."""

    def is_plain(self, head: bytes) -> bool:
        # A length may happen to begin with the bytes that mark a compressed file.
        return self.begins(head) or not _is_compressed(head)

    def is_compressed_file(self, file: Path) -> bool:
        with file.open("rb") as stream:
            return not self.is_plain(stream.read(_HEAD_BYTES))

    @contextmanager
    def open(self, file: Path) -> Iterator[BinaryIO]:
        """The file's content, unpacked if need be."""
        # Without a name, so that the content alone tells the compression.
        with open(os.open(file, os.O_RDONLY), "rb") as stream:
            head = stream.peek(_HEAD_BYTES)[:_HEAD_BYTES]
            content = stream if self.is_plain(head) else unpacked(stream, head)
            other = _plain_kind(content.peek(_HEAD_BYTES))  # type: ignore[attr-defined]
            if other not in (None, self.kind):
                raise DataError(f"it is not in the {self.title} format. Set `kind: {other}`.")
            yield content

    def records(self, stream: BinaryIO, first: int = 1) -> Iterator[bytes | None]:
        """Each record's bytes, or None if they fail their checksum. Raises DataError if the next cannot be found."""
        read, number = stream.read, first
        while header := read(self.header_bytes):
            length = self._length(header, number)
            data, footer = read(length), read(self.footer_bytes)
            if len(data) + len(footer) < length + self.footer_bytes:
                raise self._refusal(number, "is cut short")
            yield data if self._is_sound(data, footer) else None
            number += 1

    def copy_records(self, stream: BinaryIO, edit: Callable[[int, bytes], bytes | None], sink: BinaryIO) -> None:
        """`edit` is given each record with its number, and None drops it. A damaged one stays damaged."""
        number = 1
        while header := stream.read(self.header_bytes):
            record, footer = stream.read(self._length(header, number)), stream.read(self.footer_bytes)
            if (edited := edit(number, record)) == record:
                sink.write(header + record + footer)
            elif edited is not None:
                framed = self._framed(edited)
                sink.write(framed if self._is_sound(record, footer) else framed[: -len(footer)] + footer)
            number += 1

    def _framed(self, record: bytes) -> bytes:
        return len(record).to_bytes(_LENGTH_BYTES, "little") + record

    def pieces(self, file: Path, size: int) -> list[Piece]:
        """Runs of whole records, found from their headers alone. A compressed file cannot be divided."""
        total = file.stat().st_size
        if total < 2 * size or self.is_compressed_file(file):
            return []
        pieces, start, end, first, number = [], 0, 0, 1, 1
        with self.open(file) as stream:
            while header := stream.read(self.header_bytes):
                end = stream.seek(self._length(header, number) + self.footer_bytes, os.SEEK_CUR)
                if end > total:
                    raise self._refusal(number, "is cut short")
                number += 1
                if end - start >= size or end == total:
                    pieces.append(Piece(start, end, first))
                    start, first = end, number
        return pieces

    def _length(self, header: bytes, number: int) -> int:
        if len(header) < self.header_bytes:
            raise self._refusal(number, "is cut short")
        length = int.from_bytes(header[:_LENGTH_BYTES], "little")
        if not self._is_header(header, length):
            raise self._refusal(number, "has a length that fails its checksum, so no later record can be found")
        if length > MAX_RECORD_BYTES:
            limit = f"{MAX_RECORD_BYTES // 2**20} MiB"
            raise self._refusal(number, f"claims {length:,} bytes, which is over the limit of {limit}")
        return length

    def _is_header(self, header: bytes, length: int) -> bool:
        return True

    def _is_sound(self, data: bytes, footer: bytes) -> bool:
        return True

    def _refusal(self, number: int, fault: str) -> DataError:
        return DataError(
            f"record {number:,} {fault}. Deliver the file again, whole. If it is no {self.title} file, check `kind` "
            "and `path`."
        )


class TfRecordFraming(Framing):
    kind, title, message = "tfrecord", "TFRecord", "tf.train.Example"
    header_bytes, footer_bytes = tfrecord.HEADER_BYTES, tfrecord.FOOTER_BYTES

    def begins(self, head: bytes) -> bool:
        return self._is_header(head[: self.header_bytes], int.from_bytes(head[:_LENGTH_BYTES], "little"))

    def _is_header(self, header: bytes, length: int) -> bool:
        return header == _checked_header(length)

    def _framed(self, record: bytes) -> bytes:
        checksum = tfrecord.masked(google_crc32c.value(record)).to_bytes(self.footer_bytes, "little")
        return _checked_header(len(record)) + record + checksum

    def _is_sound(self, data: bytes, footer: bytes) -> bool:
        return tfrecord.masked(google_crc32c.value(data)) == int.from_bytes(footer, "little")


class OfRecordFraming(Framing):
    kind, title, message = "ofrecord", "OFRecord", "OFRecord message"
    header_bytes, footer_bytes = _LENGTH_BYTES, 0
    # With no checksum to go by: a length under 4 GiB, the start of a feature's entry, and the start of its name.
    _START = re.compile(rb"(?s).{4}\0{4}\n[\x80-\xff]{0,4}[\x01-\x7f]\n")

    def begins(self, head: bytes) -> bool:
        return bool(self._START.match(head))


TFRECORD, OFRECORD = TfRecordFraming(), OfRecordFraming()


def record_kind(head: bytes) -> str | None:
    """`tfrecord`, `ofrecord` or None, from the first 64 KiB of a file, which may be compressed."""
    kind = _plain_kind(head)
    if kind is None and _is_compressed(head):
        with suppress(DataError):
            return _plain_kind(unpacked(io.BytesIO(head), head, _HEAD_BYTES).read(_HEAD_BYTES))
    return kind


def _plain_kind(head: bytes) -> str | None:
    return next((framing.kind for framing in (TFRECORD, OFRECORD) if framing.begins(head)), None)


@lru_cache(maxsize=4096)
def _checked_header(length: int) -> bytes:
    return tfrecord.header(length, google_crc32c.value)
