"""Tells the kind of the files at a path, by their names and first bytes."""

import io
import json
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

from xopen import xopen

from shardline.errors import UsageError
from shardline.sources.csv import CsvFiles
from shardline.sources.excel import ExcelFiles
from shardline.sources.image_folder import is_image_folder
from shardline.sources.jsonl import TABLE_SUFFIXES
from shardline.sources.listing import Listing, normalize_path
from shardline.sources.parquet import ParquetFiles
from shardline.sources.records import record_kind

_HEAD_BYTES = 2**16
_PACKED = re.compile(r"\.(gz|bz2|xz|zst|zip)$")
SUFFIXES = {
    "parquet": ParquetFiles.suffixes,
    "excel": ExcelFiles.suffixes,
    "jsonl": TABLE_SUFFIXES,
    "csv": CsvFiles.suffixes,
}


def kind_at(path: str) -> str:
    """The kind of the files that hold most of the bytes. The path is relative to the working folder."""
    listing = Listing(Path(), ())
    if listing.holds(f"{normalize_path(path)}/_delta_log", ""):
        return "delta"
    if is_image_folder(path):
        return "images"
    files = listing.files(path)
    by_suffix: dict[str, list[str]] = {}
    for name in files:
        by_suffix.setdefault(_suffix(name), []).append(name)
    sizes = Counter[str]()
    for suffix, names in by_suffix.items():
        largest = max(names, key=lambda name: files[name].bytes)
        named = next((kind for kind, suffixes in SUFFIXES.items() if suffix in suffixes), None)
        is_sole = len(by_suffix) == 1
        if kind := _by_content(_head(listing, largest)) or named or ("csv" if is_sole or not suffix else None):
            sizes[kind] += sum(files[name].bytes for name in names)
    if not sizes:
        raise UsageError(f"No file with a table matches {path}. Check the path.")
    return sizes.most_common(1)[0][0]


def _suffix(name: str) -> str:
    """Without that of its compression, and without a shard's number."""
    return re.sub(r"[-_]?[0-9]+(-of-[0-9]+)?$", "", Path(_PACKED.sub("", name.lower())).suffix)


def _head(listing: Listing, name: str) -> bytes:
    try:
        return listing.head(name, _HEAD_BYTES)
    except PermissionError:
        raise UsageError(f"{name}: permission to read it was denied. Make it readable.") from None


def _by_content(head: bytes) -> str | None:
    """None stands for a file that shows no sign of its kind, as CSV does not."""
    if head.startswith(b"PAR1") and b"\0" in head:
        return "parquet"
    if head.startswith(b"\xd0\xcf\x11\xe0") or re.match(rb"(?s)PK\x03\x04.*(xl/|opendocument\.spreadsheet)", head):
        return "excel"
    if kind := record_kind(head):
        return kind
    text = _text(head)
    if not re.match(r'\s*(\x1e?\{\s*["}]|\[\s*\{)', text):
        return None
    is_one_object = not re.search(r"[\r\n]\x1e?\{", text.lstrip()) and not text.lstrip().startswith("[")
    return "coco" if is_one_object and re.search(r'"(images|annotations)"\s*:\s*\[\s*[{\]]', text) else "jsonl"


def _text(head: bytes) -> str:
    unpacked = b""
    with suppress(Exception), xopen(io.BufferedReader(io.BytesIO(head)), "rb", threads=0) as stream:
        while len(unpacked) < _HEAD_BYTES and (chunk := stream.read(1024)):  # until the stream is found cut off
            unpacked += chunk
    return unpacked.decode(json.detect_encoding(unpacked), errors="replace")
