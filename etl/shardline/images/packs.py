"""Where images are stored: packs, which hold them end to end, and each drop's index into those."""

import hashlib
import io
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, get_type_hints

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardline.formats import paths
from shardline.images.metadata import without_metadata
from shardline.spec.images import Measures
from shardline.store import Store
from shardline.store.base import DamagedFileError
from shardline.store.records import Drop
from shardline.wording import Control, Message

# A drop's image index: what became of each path in its image columns. It is part of the store's format.


class IndexEntry(NamedTuple):
    column: str
    cell: str
    path: str
    """The file that the cell stands for, as the spec would spell it. For an inline image, the cell again."""
    stamp: str
    """Changes whenever the file, or the column's settings, may have."""
    reason: str = ""
    """Why its rows are quarantined."""
    forgotten: bool = False
    file_sha256: str = ""
    sha256: str = ""
    pack: str = ""
    start: int = 0
    bytes: int = 0
    height: int = 0
    width: int = 0
    orientation: int = 1
    full_height: int = 0
    full_width: int = 0


ImageIndex = dict[tuple[str, str], IndexEntry]
"""A drop's entries, by column and cell."""

_TYPES = {str: pa.string(), int: pa.int64(), bool: pa.bool_()}
_SCHEMA = pa.schema({name: _TYPES[kind] for name, kind in get_type_hints(IndexEntry).items()})


def load_index(store: Store, drop: Drop | None, *, name: str | None = None) -> ImageIndex:
    """A drop's index, which is empty if it has none. With `name`, only the entries whose paths end in it."""
    if drop is None or drop.images is None:
        return {}
    with store.open(paths.image_index(drop.images)) as file:
        table = pq.ParquetFile(file).read(_SCHEMA.names)
    columns = (table.filter(pc.ends_with(table["path"], name)) if name else table).to_pydict().values()
    return {(entry.column, entry.cell): entry for entry in map(IndexEntry._make, zip(*columns, strict=True))}


def forgotten_among(store: Store, drops: Iterable[Drop], parts: Iterable[str]) -> list[str]:
    """The paths of the images that the drops' indexes call forgotten, and that some parts' rows have."""
    forgotten = [entry for drop in drops for entry in load_index(store, drop).values() if entry.forgotten]
    found: list[str] = []
    for fingerprint in parts if forgotten else ():
        with store.open(paths.part(fingerprint)) as file:
            rows = pq.ParquetFile(file).read({entry.column for entry in forgotten})
        held = {name: set(rows[name].to_pylist()) for name in rows.column_names}
        found += [entry.path for entry in forgotten if {entry.cell, entry.path} & held.get(entry.column, set())]
    return found


def save_index(store: Store, index: ImageIndex) -> str:
    """Stores an index under the hash of its content, and returns that id."""
    entries, sink = [index[key] for key in sorted(index)], io.BytesIO()
    columns = [[entry[position] for entry in entries] for position in range(len(_SCHEMA))]
    pq.write_table(pa.table(columns, schema=_SCHEMA), sink, compression="zstd")
    index_id = hashlib.sha256(sink.getvalue()).hexdigest()[:24]
    store.write(paths.image_index(index_id), sink.getvalue())
    return index_id


# Reads images back from packs: files that hold stored images end to end.


_SEAL_BYTES = 32


class Locator(NamedTuple):
    pack: str
    start: int
    bytes: int
    sha256: str


def locator_columns(image: str) -> list[str]:
    """Where a staged part has the fields of each image's Locator."""
    measures = Measures.of(image)
    return [f"__{image}_pack", f"__{image}_start", measures.bytes, measures.sha256]


def with_locators(columns: Iterable[str], images: Iterable[str]) -> list[str]:
    """The columns to read of a part, so that `with_files` can follow."""
    return list(dict.fromkeys([*columns, *(column for image in images for column in locator_columns(image))]))


def with_files(store: Store, table: pa.Table, images: Collection[str]) -> pa.Table:
    """Staged rows with the stored files in place of the paths."""
    for name in images:
        rows = zip(*table.select(locator_columns(name)).to_pydict().values(), strict=True)
        present = table[name].is_valid().to_pylist()
        files = iter(read_images(store, [Locator(*row) for row, valid in zip(rows, present, strict=True) if valid]))
        column = pa.array([next(files) if valid else None for valid in present], pa.binary())
        table = table.set_column(table.schema.get_field_index(name), name, column)
    return table


def most_pixels(table: pa.Table, images: Iterable[str]) -> int:
    """An upper bound on the pixels of one staged row's images, and at least 1."""
    sizes = (pc.multiply(table[names.height], table[names.width]) for names in map(Measures.of, images))
    return sum(pc.max(size).as_py() or 1 for size in sizes)


def packed(file: bytes, sha256: str) -> bytes:
    """An image as a pack holds it. Its hash, on which splits rest, is from before its metadata was blanked.

    So a blanked one is followed by a seal, which ties its bytes to that hash.
    """
    file = without_metadata(file) if file else file
    return file if not file or hashlib.sha256(file).hexdigest() == sha256 else file + _seal(file, sha256)


def _seal(file: bytes, sha256: str) -> bytes:
    return hashlib.sha256(sha256.encode() + file).digest()


def read_images(store: Store, locators: Sequence[Locator]) -> list[bytes]:
    found = store.read_ranges(
        [(paths.pack(one.pack), one.start, one.start + one.bytes + _SEAL_BYTES) for one in locators]
    )
    files = [data[: locator.bytes] for locator, data in zip(locators, found, strict=True)]
    for locator, file, data in zip(locators, files, found, strict=True):
        if hashlib.sha256(file).hexdigest() != locator.sha256 and data[locator.bytes :] != _seal(file, locator.sha256):
            path = paths.pack(locator.pack)
            fault = f"{store.url_of(path)} is missing or damaged. Restore it, or remove it and "
            raise DamagedFileError(Message(fault, Control("run"), ", which loads its images again."), path)
    return files


def needed_image_files(store: Store, kept: Iterable[Drop], active: Iterable[Drop], kept_files: set[str]) -> set[str]:
    """The indexes of the `kept` drops, and the packs that the `active` drops and the kept staged parts point into."""
    needed = {paths.image_index(drop.images) for drop in kept if drop.images}
    if store.names(paths.PACKS):
        needed |= {paths.pack(entry.pack) for drop in active for entry in load_index(store, drop).values()}
        for part in store.walk(paths.PARTS):
            if part.path in kept_files:
                needed |= _packs_of(store, part.path)
    return needed


def _packs_of(store: Store, part: str) -> set[str]:
    """The paths of the packs that a staged part points into."""
    with store.open(part) as file:
        parquet = pq.ParquetFile(file)
        names = [name for name in parquet.schema_arrow.names if name.startswith("__") and name.endswith("_pack")]
        return {paths.pack(pack) for column in parquet.read(names) for pack in column.unique().to_pylist() if pack}
