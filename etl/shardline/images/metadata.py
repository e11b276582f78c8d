"""Blanks what an image file says of its place, owner and camera. Its length and its pixels stay."""

import re
import zlib

_PNG = b"\x89PNG\r\n\x1a\n"
_PNG_TEXTS = (b"eXIf", b"tEXt", b"zTXt", b"iTXt")
_BLANK_CHUNK = b"blNk"  # decoders skip a chunk that begins with a small letter
MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
"""Finds the start of a JPEG's next segment, past any coded pixels."""
_END, _COMMENT = 0xD9, 0xFE
_APPLICATIONS = range(0xE0, 0xF0)
_ABOUT_COLOURS = (b"JFIF\0", b"ICC_PROFILE\0", b"Adobe")


def without_metadata(file: bytes) -> bytes:
    """Of a stored JPEG or PNG. It is the very same object if there is nothing to blank."""
    blanked = _of_png(bytearray(file)) if file.startswith(_PNG) else _of_jpeg(bytearray(file))
    return file if blanked == file else bytes(blanked)


def _of_png(file: bytearray) -> bytearray:
    start = len(_PNG)
    while start < len(file):
        length = int.from_bytes(file[start : start + 4])
        if file[start + 4 : start + 8] in _PNG_TEXTS:
            chunk = _BLANK_CHUNK + bytes(length)
            file[start + 4 : start + length + 12] = chunk + zlib.crc32(chunk).to_bytes(4)
        start += length + 12
    return file


def _of_jpeg(file: bytearray) -> bytearray:
    """After the end may come a second image or a film, with metadata of its own."""
    start = 2
    while marker := MARKER.search(file, start):
        code, at = file[marker.end() - 1], marker.end()
        if code == _END:
            file[at:] = bytes(len(file) - at)
            break
        start = min(at + max(int.from_bytes(file[at : at + 2]), 2), len(file))
        if (code in _APPLICATIONS or code == _COMMENT) and not file.startswith(_ABOUT_COLOURS, at + 2):
            file[at + 2 : start] = bytes(max(start - at - 2, 0))
    return file
