"""Reads images back from packs: files that hold stored images end to end."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardline.formats import paths
from shardline.images.index import load_index
from shardline.spec.images import Measures
from shardline.store import Store
from shardline.store.base import DamagedFileError
from shardline.store.records import Drop
from shardline.wording import Control, Message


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


def read_images(store: Store, locators: Sequence[Locator]) -> list[bytes]:
    files = store.read_ranges([(paths.pack(pack), start, start + size) for pack, start, size, _ in locators])
    for locator, file in zip(locators, files, strict=True):
        if hashlib.sha256(file).hexdigest() != locator.sha256:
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
