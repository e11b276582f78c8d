"""Images whose files lie in a drop's own cells. Each is set aside beside the fragments, and its cell names it.

So an image column is text from here on, and the bytes pass through no fragment, expression or quarantine.
"""

import hashlib
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from shardline.columns.arrays import combined
from shardline.columns.schema import with_column
from shardline.formats import paths
from shardline.store import Store

ByteRange = tuple[str, int, int]
"""A file of the store, and where an image starts and stops in it."""

_NAME = re.compile(r"sha256:[0-9a-f]{64}")
# Every image format has a control character in its first bytes, or bytes that are not UTF-8.
_PATH = re.compile(rb"[^\x00-\x1f]{0,4096}")
_LISTING = ".parquet"


def is_inline(cell: str) -> bool:
    """Whether a cell has the form of an inline image's name. A path may have it too."""
    return bool(_NAME.fullmatch(cell))


class InlineImages:
    """Collects the images of a drop, or of one piece, end to end in a local `file`."""

    def __init__(self, columns: Sequence[str], file: Path) -> None:
        self._columns = columns
        self._file = file
        self._ranges: dict[str, tuple[int, int]] = {}

    def set_aside(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """The same cells, with a name in place of each image's bytes."""
        for table in tables:
            for column in (name for name in self._columns if name in table.column_names):
                cells = combined(table[column])
                if pa.types.is_binary(cells.type):
                    with self._file.open("ab") as sink:
                        names = [self._text_of(cell.as_py(), sink) for cell in cells]
                    table = with_column(table, column, pa.array(names, pa.binary()))
            yield table

    def bytes_of(self, cell: str) -> bytes | None:
        """Of an image that it has set aside."""
        if cell not in self._ranges:
            return None
        with self._file.open("rb") as file:
            start, stop = self._ranges[cell]
            file.seek(start)
            return file.read(stop - start)

    def save(self, store: Store, path: str) -> list[str]:
        """Returns the files that it stored: the images and their listing, or none."""
        if not self._ranges:
            return []
        starts, stops = zip(*self._ranges.values(), strict=True)
        listing = io.BytesIO()
        pq.write_table(pa.table({"cell": list(self._ranges), "start": starts, "stop": stops}), listing)
        store.put(path, self._file)
        store.write(path + _LISTING, listing.getvalue())
        return [path, path + _LISTING]

    def _text_of(self, cell: bytes | None, sink: io.BufferedWriter) -> bytes | None:
        if cell is None or _is_path(cell):
            return cell
        name = f"sha256:{hashlib.sha256(cell).hexdigest()}"
        if name not in self._ranges:
            self._ranges[name] = sink.tell(), sink.tell() + len(cell)
            sink.write(cell)
        return name.encode()


def inline_ranges(store: Store, file_id: str) -> dict[str, ByteRange]:
    """Where each image lies that was set aside with these fragments, by its cell."""
    folder, found = paths.pieces(file_id), dict[str, ByteRange]()
    for listing in sorted(name for name in store.names(folder) if name.endswith(_LISTING)):
        with store.open(f"{folder}/{listing}") as file:
            rows = zip(*pq.ParquetFile(file).read().to_pydict().values(), strict=True)
        path = f"{folder}/{listing.removesuffix(_LISTING)}"
        found |= {cell: (path, start, stop) for cell, start, stop in rows}
    return found


def _is_path(cell: bytes) -> bool:
    """Some formats have no text but bytes, so bytes that could be a path are one."""
    return bool(_PATH.fullmatch(cell)) and cell.decode(errors="ignore").encode() == cell
