"""A file's text as UTF-8, whatever its compression and encoding. All text formats read through it."""

import codecs
import errno
import gzip
import hashlib
import io
import json
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from xopen import xopen

from shardline.errors import DataError
from shardline.wording import listed

_ZIP_STARTS = (b"PK\x03\x04", b"PK\x05\x06")
_MARKED_ENCODINGS = ("utf-8-sig", "utf-16", "utf-32")


def text_chunks(file: Path, encoding: str | None, size: int, suffixes: tuple[str, ...]) -> Iterator[bytes]:
    """Yields up to `size` characters at a time. In a zip of several files, `suffixes` tell which is the table."""
    with _unpacking(file, suffixes) as stream:
        yield from _decoded(stream, encoding, size)


def unpacked_sha256(file: Path, suffixes: tuple[str, ...]) -> str | None:
    """The hash of a compressed file's own bytes, or None if it is not compressed."""
    with _unpacking(file, suffixes) as stream:
        return None if _is_plain(stream) else hashlib.file_digest(stream, "sha256").hexdigest()


def plain_text_start(file: Path, encoding: str | None, suffixes: tuple[str, ...]) -> int | None:
    """Where its text begins, if the file holds that very text: not compressed, and in UTF-8."""
    with _unpacking(file, suffixes) as stream:
        if not _is_plain(stream):
            return None
        return {"utf-8": 0, "utf-8-sig": len(codecs.BOM_UTF8)}.get(_encoding(stream.peek(4)[:4], encoding))


def has_other_members(file: Path) -> bool:
    """Whether it is a zip archive with more in it than the one table."""
    with file.open("rb") as stream:
        if not stream.read(4).startswith(_ZIP_STARTS):
            return False
    with unpacking_faults(), zipfile.ZipFile(file) as archive:
        return len(archive.namelist()) > 1


@contextmanager
def writing_text(target: Path, *, like: Path, suffixes: tuple[str, ...]) -> Iterator[Any]:
    """Opens a file for UTF-8, compressed if the other is. Its byte order mark overrules the spec's `encoding`."""
    with _unpacking(like, suffixes) as stream:
        compressed = not _is_plain(stream)
    with writing_copy(target, compressed=compressed) as sink:
        sink.write(codecs.BOM_UTF8)
        yield sink


@contextmanager
def writing_copy(target: Path, *, compressed: bool) -> Iterator[Any]:
    """The same content gives the same bytes, so tables that read one file go on sharing its copy."""
    with target.open("wb") as file, gzip.GzipFile("", "wb", 3, file, 0) if compressed else nullcontext(file) as sink:
        yield sink


def _is_plain(stream: Any) -> bool:
    return isinstance(getattr(stream, "raw", None), io.FileIO)


@contextmanager
def _unpacking(file: Path, suffixes: tuple[str, ...]) -> Iterator[Any]:
    with unpacking_faults(), ExitStack() as stack:
        yield _unpacked(file, suffixes, stack)


@contextmanager
def unpacking_faults() -> Iterator[None]:
    """Turns a decompressor's complaint about a file into a DataError."""
    try:
        yield
    except (DataError, MemoryError):
        raise
    except Exception as error:  # each decompressor has errors of its own
        if getattr(error, "errno", None) not in (None, errno.EINVAL):  # the machine's fault; EINVAL is a bad zip offset
            raise
        raise DataError(f"it cannot be unpacked ({error}). Deliver it again, whole.") from None


def _unpacked(file: Path, suffixes: tuple[str, ...], stack: ExitStack) -> Any:
    # A stored copy has no suffix, so xopen gets a stream without a name, and always goes by the content.
    stream = stack.enter_context(open(os.open(file, os.O_RDONLY), "rb"))  # noqa: SIM115
    if not stream.peek(4).startswith(_ZIP_STARTS):
        return stack.enter_context(xopen(stream, "rb", threads=0))
    archive = stack.enter_context(zipfile.ZipFile(stream))
    members = [name for name in archive.namelist() if not re.search(r"(^|/)(\.|__MACOSX)|/$", name)]
    tables = [name for name in members if name.lower().endswith(suffixes)] or members
    if len(tables) != 1:
        raise DataError(
            f"it holds {listed(tables) or 'no file'}. Put one table in each zip. If it is a spreadsheet, save the "
            "sheet as CSV."
        )
    return stack.enter_context(archive.open(tables[0]))


def _decoded(stream: Any, declared: str | None, size: int) -> Iterator[bytes]:
    encoding = _encoding(stream.peek(4)[:4], declared)
    text = io.TextIOWrapper(stream, encoding, newline="\n")
    try:
        while chunk := text.read(size):
            yield chunk.encode()
    except UnicodeError as error:
        offset = stream.tell() - len(error.object) + error.start if isinstance(error, UnicodeDecodeError) else 0
        stream.seek(0)
        line = 1 + sum(stream.read(min(left, size)).count(b"\n") for left in range(offset, 0, -size))
        raise DataError(
            f"line {line:,} is not valid {encoding.removesuffix('-sig')}, at byte {offset:,}. Set `encoding` (Windows "
            "programs often write cp1252), or save the file as UTF-8. If it is no text file, check `kind`."
        ) from None


def _encoding(start: bytes, declared: str | None) -> str:
    """A byte order mark wins over the declared encoding. UTF-16 without one shows its byte order in its zero bytes."""
    found = json.detect_encoding(start)
    if declared is None or found in _MARKED_ENCODINGS:
        return found
    name = codecs.lookup(declared).name
    return found if found.startswith(name) else name
