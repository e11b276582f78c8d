"""Loads one chunk of images into a pack. This is what a Beam worker runs."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from shardline.buckets import filesystem, is_url, object_faults
from shardline.formats import paths
from shardline.groups import in_groups
from shardline.images.decode import BadImage, prepare
from shardline.images.index import IndexEntry
from shardline.images.packs import Locator, read_images
from shardline.spec import Column
from shardline.store import Store
from shardline.store.base import DamagedFileError
from shardline.store.records import Record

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
    inline: dict[str, tuple[str, int, int]] = {}
    """By cell, the store's file, start and stop of each image that its drop holds itself."""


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
                digest.update(entry.sha256.encode())
                pack.write(data)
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
    for start in range(0, len(chunk.entries), _COPIED_AT_ONCE):
        entries = chunk.entries[start : start + _COPIED_AT_ONCE]
        copies = iter(read_images(store, [Locator(e.pack, e.start, e.bytes, e.sha256) for e in entries if e.pack]))
        inline = _read_inline(
            store, {e.cell: chunk.inline[e.cell] for e in entries if e.cell in chunk.inline and not e.pack}
        )
        for entry in entries:
            yield _Loaded(entry, next(copies)) if entry.pack else _loaded(entry, chunk, inline.get(entry.cell))


def _read_inline(store: Store, ranges: dict[str, tuple[str, int, int]]) -> dict[str, bytes]:
    files = dict(zip(ranges, store.read_ranges(list(ranges.values())), strict=True))
    for cell, file in files.items():
        if not cell.endswith(hashlib.sha256(file).hexdigest()):
            path = ranges[cell][0]
            raise DamagedFileError(f"{store.url_of(path)} is missing or damaged. Restore it from a backup.", path)
    return files


def _loaded(entry: IndexEntry, chunk: Chunk, inline: bytes | None) -> _Loaded:
    try:
        file = inline or _read(entry.path if is_url(entry.path) else os.path.join(chunk.base, entry.path))
        entry = entry._replace(file_sha256=hashlib.sha256(file).hexdigest())
        found = prepare(file, chunk.columns[entry.column])._asdict()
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
