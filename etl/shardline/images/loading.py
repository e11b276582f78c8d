"""Loads one chunk of images into a pack. This is what a Beam worker runs."""

import hashlib
import io
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from shardline.buckets import filesystem, is_url, object_faults
from shardline.formats import paths
from shardline.groups import in_groups
from shardline.images.metadata import MARKER
from shardline.images.packs import IndexEntry, Locator, packed, read_images
from shardline.spec import Column
from shardline.store import Store
from shardline.store.base import DamagedFileError
from shardline.store.records import Record

# Proves that a file decodes, and makes it one that TensorFlow reads upright and in the wanted mode.

MAX_STORED_BYTES = 64 * 2**20
# Pillow knows more, but hands some to other programs.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "JPEG2000", "PPM")
_ORIENTATION = 0x0112
_DAMAGED = "the file is truncated or damaged"
_MASK = "its pixels look like classes or depths (set `mode: values`, or `mode: RGB` if they are colours)"
_MOST_CLASSES = 64  # as shades of gray, these are all but black
_END, _SCAN, _HUFFMAN_TABLES = 0xD9, 0xDA, 0xC4
_PNG_DEPTH_AT = 24
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class BadImage(Exception):
    """An image that cannot be used. Rows are counted by this message, so it names no single file."""


class Prepared(NamedTuple):
    data: bytes
    height: int
    width: int
    orientation: int
    """The EXIF code that was undone."""
    full_height: int
    full_width: int
    """These two are the upright image's size before `max_side` scaled it."""
    loss: str = ""
    """What the column's mode did to numbers that may be ids or depths, in words that follow a count of images."""


def prepare(data: bytes, column: Column, *, refuse_masks: bool = False) -> Prepared:
    """Checks an image and brings it into the column's form. A file that needs no change keeps its bytes."""
    if not data:
        raise BadImage("the file is empty")
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            if image.height * image.width > column.max_pixels:
                raise Image.DecompressionBombError
            if refuse_masks and _is_mask(image):
                raise BadImage(_MASK)
            prepared = _prepared(image, data, column)
    except UnidentifiedImageError:
        raise BadImage("not a JPEG, PNG, GIF, BMP, TIFF, WebP, AVIF, JPEG 2000 or PNM image") from None
    except Image.DecompressionBombError:
        raise BadImage(f"over {column.max_pixels:,} pixels (see `max_pixels`)") from None
    except (BadImage, MemoryError):
        raise
    except Exception:  # each of Pillow's decoders has its own ways to fail
        raise BadImage(_DAMAGED) from None
    if len(prepared.data) > MAX_STORED_BYTES:
        raise BadImage(f"over {MAX_STORED_BYTES // 2**20} MiB as stored (set `max_side`)")
    return prepared


def thumbnail(data: bytes, side: int) -> bytes:
    """A small JPEG of a stored image."""
    with Image.open(io.BytesIO(data)) as image:
        image.thumbnail((side, side))
        return _encoded(_converted(image, "RGB"), "JPEG", quality=80)


def _prepared(image: Any, data: bytes, column: Column) -> Prepared:
    jpeg = image.format in ("JPEG", "MPO")
    if not jpeg:
        image.load()  # a PNG's EXIF may follow its pixels, and a TIFF turns itself upright here
    orientation = _orientation(image)
    mode, exact = _stored_mode(image, column), column.mode == "values"
    full = image.size[::-1] if orientation > 4 else image.size
    scale = min((column.max_side or max(full)) / max(full), 1)
    width, height = (max(round(side * scale), 1) for side in full)
    is_plain = _is_plain_jpeg if jpeg else _is_plain_png
    stretch = _gray_stretch(image, data) if exact else 1
    if (image.mode, orientation, scale, stretch) == (mode, 1, 1, 1) and not (exact and jpeg) and is_plain(image, data):
        if jpeg:
            # At an eighth of the size libjpeg still decodes every coefficient, in a quarter of the time.
            image.draft("L", (1, 1))
            image.load()
        return Prepared(data, height, width, 1, height, width)
    lossy = jpeg or image.format == "AVIF" or (image.format == "WEBP" and b"VP8L" not in data[:64])
    size = (height, width) if orientation > 4 else (width, height)
    if exact:
        image, lossy, loss = _values(image, mode, stretch).resize(size, Image.Resampling.NEAREST), False, ""
    else:
        image.draft(None, (2 * size[0], 2 * size[1]))
        loss = _loss(image, column)
        image = _converted(image, mode).resize(size, Image.Resampling.LANCZOS)
    image = image.transpose(_TURNS[orientation]) if orientation > 1 else image
    image.info = {}  # a colour profile or a transparent colour may not fit the new mode
    stored = _encoded(image, "JPEG", quality=95) if lossy and mode != "RGBA" else _encoded(image, "PNG")
    return Prepared(stored, height, width, orientation, full[1], full[0], loss)


def _is_mask(image: Image.Image) -> bool:
    """In a gray mask, 255 often marks the pixels that have no class."""
    if image.mode == "L" and image.format != "JPEG":
        counts = image.histogram()
        return any(counts[1:_MOST_CLASSES]) and not any(counts[_MOST_CLASSES:-1])
    return image.mode[0] in "PI"


def _stored_mode(image: Image.Image, column: Column) -> str:
    if column.mode == "keep":
        return "L" if Image.getmodebase(image.mode) == "L" else "RGB"
    if column.mode != "values":
        return column.mode
    if len(image.getbands()) > 1:
        raise BadImage("it has several channels, but `mode: values` takes gray and palette images")
    return "I;16" if image.mode[0] in "IF" else "L"


def _gray_stretch(image: Image.Image, data: bytes) -> int:
    """The factor by which decoders stretch a gray PNG of 2 or 4 bits, so that its highest value is white."""
    return 255 // (2 ** data[_PNG_DEPTH_AT] - 1) if (image.format, image.mode) == ("PNG", "L") else 1


def _values(image: Image.Image, mode: str, stretch: int) -> Image.Image:
    """A gray image of the numbers in the file. Those of a palette image are its indexes."""
    if mode == "L":
        return Image.fromarray(np.asarray(image).astype(np.uint8) // stretch)
    return Image.fromarray(_sixteen_bits(image))


def _loss(image: Image.Image, column: Column) -> str:
    if image.mode[0] == "I":
        return "had 16 bits a pixel, of which only the upper 8 are kept"
    # Elsewhere a palette is as likely to be that of an ordinary picture.
    if image.mode == "P" and column.mode == "L":
        return "had a palette, whose colours are kept in place of its indexes"
    return ""


def _orientation(image: Any) -> int:
    try:
        code = image.getexif().get(_ORIENTATION)
    except Exception:  # broken metadata does the pixels no harm
        return 1
    return int(code) if code in _TURNS else 1


def _is_plain_jpeg(image: Any, data: bytes) -> bool:
    """Whether TensorFlow reads the JPEG as it is. Unlike Pillow, it reads past the last row, to the end marker."""
    if image.info.get("progressive"):
        return True
    start, scanned = 2, False
    while marker := MARKER.search(data, start):
        code = data[marker.end() - 1]
        if scanned and code in (_END, _SCAN, _HUFFMAN_TABLES):
            return code == _END
        if scanned:
            break
        start, scanned = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2]), code == _SCAN
    raise BadImage(_DAMAGED)


def _is_plain_png(image: Any, data: bytes) -> bool:
    """Whether TensorFlow reads the file as it is: a PNG of one frame, with no transparency and sound checksums."""
    if image.format != "PNG" or image.is_animated or "transparency" in image.info or not data.endswith(_PNG_END):
        return False
    Image.open(io.BytesIO(data)).verify()
    return True


def _converted(image: Image.Image, mode: str) -> Image.Image:
    if image.mode[0] in "IF":
        image = Image.fromarray((_sixteen_bits(image) >> 8).astype(np.uint8))  # Pillow's own conversion clips at 255
    return (image.convert("RGBA") if image.mode == "P" else image).convert(mode)


def _sixteen_bits(image: Image.Image) -> NDArray[np.uint16]:
    pixels = np.asarray(image)
    if image.mode == "F" or pixels.min() < 0 or pixels.max() > 65_535:
        raise BadImage("its pixels are not of 8 or 16 bits")
    return pixels.astype(np.uint16)


def _encoded(image: Image.Image, kind: str, **options: int) -> bytes:
    sink = io.BytesIO()
    image.save(sink, kind, **options)
    return sink.getvalue()


LOAD = "shardline.images.loading:load"
MISSING = "the file is missing"
DENIED = "permission to read the file was denied"
MAX_FILE_BYTES = 256 * 2**20
_CHUNK_BYTES = 32 * 2**20
_CHUNK_IMAGES = 2000
_COPIED_AT_ONCE = 64


class Chunk(Record):
    base: str
    """The folder that relative paths start from."""
    columns: dict[str, Column]
    entries: list[IndexEntry]
    """An entry that has a pack is copied from it, and the others are read from their files."""
    labels: list[str] = []
    """The columns that `may_be_mask`."""
    inline: dict[str, tuple[str, int, int]] = {}
    """By cell, the store's file, start and stop of each image that its drop holds itself."""
    earlier: list[IndexEntry] = []
    """How files were stored that may only have been touched. Another version of Pillow encodes them otherwise."""


class ChunkReceipt(Record):
    entries: list[IndexEntry]
    losses: dict[str, dict[str, int]] = {}
    """For each column, how many images had each `Prepared.loss`."""


class _Loaded(NamedTuple):
    entry: IndexEntry
    data: bytes
    loss: str = ""


def chunked(entries: Iterable[IndexEntry]) -> Iterator[list[IndexEntry]]:
    """Cuts entries into chunks, bounded in bytes and in number too, since each image costs a request."""
    return in_groups(entries, lambda entry: entry.bytes, _CHUNK_IMAGES, _CHUNK_BYTES)


def load(store: Store, payload: str) -> str:
    """Loads one chunk. `payload` is its path in the store, since runners limit the size of a job's graph."""
    chunk, entries, digest = Chunk.model_validate_json(store.read(payload)), [], hashlib.sha256()
    losses: dict[str, dict[str, int]] = defaultdict(Counter)
    with store.scratch() as scratch:
        with (scratch / "pack").open("wb") as pack:
            for entry, data, loss in _images(store, chunk):
                entries.append(entry._replace(start=pack.tell(), bytes=len(data)))
                is_sealed = pack.write(packed(data, entry.sha256)) > len(data)
                digest.update(entry.sha256.encode() + b"+" * is_sealed)
                if loss:
                    losses[entry.column][loss] += 1
        # Named by its content, so an item that runs twice can move no image that a row points to.
        name = digest.hexdigest()[:24]
        if any(entry.bytes for entry in entries):
            store.put(paths.pack(name), scratch / "pack")
    return ChunkReceipt(
        entries=[entry._replace(pack=name if entry.bytes else "") for entry in entries], losses=losses
    ).model_dump_json()


def _images(store: Store, chunk: Chunk) -> Iterator[_Loaded]:
    earlier = {(entry.column, entry.cell): entry for entry in chunk.earlier}
    for start in range(0, len(chunk.entries), _COPIED_AT_ONCE):
        entries = chunk.entries[start : start + _COPIED_AT_ONCE]
        copies = iter(read_images(store, [Locator(e.pack, e.start, e.bytes, e.sha256) for e in entries if e.pack]))
        inline = _read_inline(
            store, {e.cell: chunk.inline[e.cell] for e in entries if e.cell in chunk.inline and not e.pack}
        )
        for entry in entries:
            if entry.pack:
                yield _Loaded(entry, next(copies))
            else:
                yield _loaded(store, entry, chunk, inline.get(entry.cell), earlier.get((entry.column, entry.cell)))


def _read_inline(store: Store, ranges: dict[str, tuple[str, int, int]]) -> dict[str, bytes]:
    files = dict(zip(ranges, store.read_ranges(list(ranges.values())), strict=True))
    for cell, file in files.items():
        if not cell.endswith(hashlib.sha256(file).hexdigest()):
            path = ranges[cell][0]
            raise DamagedFileError(f"{store.url_of(path)} is missing or damaged. Restore it from a backup.", path)
    return files


def _loaded(store: Store, entry: IndexEntry, chunk: Chunk, inline: bytes | None, old: IndexEntry | None) -> _Loaded:
    try:
        file = inline or _read(entry.path if is_url(entry.path) else os.path.join(chunk.base, entry.path))
        entry = entry._replace(file_sha256=hashlib.sha256(file).hexdigest())
        if old and old.file_sha256 == entry.file_sha256:
            with suppress(DamagedFileError):
                [stored] = read_images(store, [Locator(old.pack, old.start, old.bytes, old.sha256)])
                return _Loaded(old._replace(path=entry.path, stamp=entry.stamp), stored)
        found = prepare(file, chunk.columns[entry.column], refuse_masks=entry.column in chunk.labels)._asdict()
    except BadImage as error:
        return _Loaded(entry._replace(reason=str(error)), b"")
    data, loss = found.pop("data"), found.pop("loss")
    sha256 = entry.file_sha256 if data is file else hashlib.sha256(data).hexdigest()
    return _Loaded(entry._replace(sha256=sha256, **found), data, loss)


def _read(path: str) -> bytes:
    try:
        if not is_url(path):
            return Path(path).read_bytes()
        with object_faults(path):
            return filesystem(path).cat_file(path)
    except FileNotFoundError:
        raise BadImage(MISSING) from None
    except PermissionError:
        raise BadImage(DENIED) from None
