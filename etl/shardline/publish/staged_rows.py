"""Reads a staged part as the graph takes it. This is where publish meets images, which parts only point to."""

from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from shardline.formats import paths
from shardline.images.metadata import without_metadata
from shardline.images.packs import most_pixels, with_files, with_locators
from shardline.store import Store
from shardline.store.base import DamagedFileError
from shardline.wording import Control, Message

_PIXELS_AT_ONCE = 2**24


def without_image_metadata(files: pa.Array) -> pa.Array:
    """Packs of version 0.1 hold the files as they came."""
    return pa.array([file and without_metadata(file) for file in files.to_pylist()], pa.binary())


class StagedRows:
    """Some columns of one part, or all. The `files` among them are given as the bytes of the stored files."""

    def __init__(
        self, store: Store, fingerprint: str, columns: Iterable[str] | None, files: list[str], coded: Sequence[str] = ()
    ) -> None:
        """The text columns that are `coded` come as dictionaries."""
        self._store = store
        self._files = files
        path = paths.part(fingerprint)
        with store.local(path) as file:
            try:
                parquet = pq.ParquetFile(file, page_checksum_verification=True, read_dictionary=coded)
                wanted = None if columns is None else with_locators(columns, files)
                self._table = parquet.read(wanted, use_threads=False)
            except (pa.ArrowInvalid, OSError) as error:
                fault = f"{store.url_of(path)} is damaged ({error}). Rebuild its partition with "
                raise DamagedFileError(Message(fault, Control("rebuild"), "."), path) from None

    def __len__(self) -> int:
        return len(self._table)

    def slice(self, start: int, count: int) -> pa.Table:
        return with_files(self._store, self._table.slice(start, count), self._files)

    def rows_to_decode_at_once(self) -> int:
        """Bounds the rows of a function that may decode the files, since a small file can hold many pixels."""
        return max(_PIXELS_AT_ONCE // most_pixels(self._table, self._files), 1)
