"""A file's text as UTF-8, whatever its compression and encoding."""

import bz2
import codecs
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import IO, Any

from shardline.errors import DataError
from shardline.progress import listed

_HEAD_BYTES = 512
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_COMPRESSIONS: dict[bytes, Any] = {rb"\x1f\x8b": gzip.open, rb"BZh\d1AY": bz2.open, rb"\xfd7zXZ": lzma.open}
_EXCEL = "it is a spreadsheet. Save the sheet as CSV."
_OTHER_FORMATS = {
    rb"PAR1[\x00-\x1f]": "it is a Parquet file. Set `kind: parquet`.",
    rb"\xd0\xcf\x11\xe0": _EXCEL,
    rb"\x28\xb5\x2f\xfd": "it is compressed with zstd. Deliver it plain, or as gzip, bzip2, xz or zip.",
    rb"(?s).{257}ustar": "it is a tar archive. Unpack it.",
}


class UndecodableError(DataError):
    """Bytes that are no text in the encoding."""


def text_chunks(file: Path, encoding: str | None, size: int) -> Iterator[bytes]:
    try:
        with ExitStack() as stack:
            yield from _decoded(_unpacked(file, stack), encoding, size)
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError) as error:
        if getattr(error, "errno", None) not in (None, 22):  # the machine's fault; 22 is a zip's bad offset
            raise
        raise DataError(f"it cannot be unpacked ({error}). Deliver it again, whole.") from None


def _unpacked(file: Path, stack: ExitStack) -> IO[bytes]:
    """By content, since a stored copy has no suffix."""
    stream = stack.enter_context(file.open("rb"))
    head = stream.peek(_HEAD_BYTES)
    for magic, unpack in _COMPRESSIONS.items():
        if re.match(magic, head):
            return stack.enter_context(unpack(stream))
    if not head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return stream
    archive = stack.enter_context(zipfile.ZipFile(stream))
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
        raise DataError(_EXCEL)
    members = [m for m in archive.infolist() if not re.search(r"(^|/)(\.|__MACOSX)|/$", m.filename)]
    tables = [m for m in members if PurePosixPath(m.filename).suffix.lower() in (".csv", ".tsv")] or members
    if len(tables) != 1:
        raise DataError(f"it holds {listed([m.filename for m in tables]) or 'no file'}. Put one table in each zip.")
    if tables[0].flag_bits & 1:
        raise DataError("it is encrypted. Deliver it without a password.")
    return stack.enter_context(archive.open(tables[0]))


def _decoded(stream: IO[bytes], declared: str | None, size: int) -> Iterator[bytes]:
    chunk = stream.read(max(size, _HEAD_BYTES))
    for magic, message in _OTHER_FORMATS.items():
        if re.match(magic, chunk):
            raise DataError(message)
    mark = next((mark for mark in _MARKS if chunk.startswith(mark)), b"")
    chunk, offset, lines = chunk[len(mark) :], len(mark), 1
    encoding = codecs.lookup(_MARKS.get(mark) or declared or "utf-8").name
    if not mark and (encoding == "utf-16" or not declared):
        # Without a mark, UTF-16 shows in the zero halves of a header's first letters.
        little, big = (re.match(pair * 2, chunk) for pair in (rb"[^\0]\0", rb"\0[^\0]"))
        encoding = "utf-16-le" if little else "utf-16-be" if big else encoding
    decoder = codecs.getincrementaldecoder(encoding)()
    while True:
        held = decoder.getstate()[0]
        try:
            plain = encoding == "utf-8" and not held and chunk.isascii()
            text = chunk if plain else decoder.decode(chunk, final=not chunk).encode()
        except UnicodeError as error:
            start = getattr(error, "start", 0)
            line = lines + (held + chunk)[:start].count(b"\n")
            raise UndecodableError(
                f"line {line:,} is not valid {encoding}, at byte {offset - len(held) + start:,}. Set `encoding` "
                "(Windows programs often write cp1252), or save the file as UTF-8."
            ) from None
        if not chunk:
            return
        yield text
        offset, lines = offset + len(chunk), lines + text.count(b"\n")
        chunk = stream.read(size)
