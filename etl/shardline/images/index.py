"""A drop's image index: what became of each path in its image columns. It is part of the store's format."""

import hashlib
import io
from typing import NamedTuple, get_type_hints

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardline.formats import paths
from shardline.store import Store
from shardline.store.records import Drop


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


def save_index(store: Store, index: ImageIndex) -> str:
    """Stores an index under the hash of its content, and returns that id."""
    entries, sink = [index[key] for key in sorted(index)], io.BytesIO()
    columns = [[entry[position] for entry in entries] for position in range(len(_SCHEMA))]
    pq.write_table(pa.table(columns, schema=_SCHEMA), sink, compression="zstd")
    index_id = hashlib.sha256(sink.getvalue()).hexdigest()[:24]
    store.write(paths.image_index(index_id), sink.getvalue())
    return index_id
