"""Joins rows with what became of their images. An image column stays a path until its rows are converted."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from shardline.columns.schema import arrow_type, reject, with_column
from shardline.images.boxes import with_upright_boxes
from shardline.images.index import ImageIndex, IndexEntry, load_index
from shardline.images.packs import locator_columns
from shardline.spec import Spec
from shardline.spec.images import Measures
from shardline.store import Store
from shardline.store.records import Drop

_NO_IMAGE = IndexEntry("", "", "", "")


class IndexCache:
    """Keeps the image index that was read last, since one drop may span many partitions."""

    def __init__(self) -> None:
        self._id: str | None = None
        self._index: ImageIndex = {}

    def index_of(self, store: Store, drop: Drop) -> ImageIndex:
        if self._id != drop.images:
            self._id, self._index = drop.images, load_index(store, drop)
        return self._index


class ImageJoin:
    """Joins one partition's rows with their images. The rows of a spec without images pass through unchanged."""

    def __init__(self, store: Store, spec: Spec, indexes: IndexCache) -> None:
        self._store = store
        self._spec = spec
        self._indexes = indexes
        self._places: dict[str, tuple[str, int]] = {}

    def measure(self, drop: Drop, table: pa.Table) -> pa.Table:
        """Adds the measures of a fragment's images, and notes where each is stored."""
        index = self._indexes.index_of(self._store, drop)
        table = _with_measures(table, self._spec, index)
        self._places |= _places_of(table, self._spec, index)
        return table

    def locate(self, table: pa.Table) -> pa.Table:
        """Adds where the images of measured rows are stored."""
        return _with_locators(table, self._spec, self._places)


def _with_measures(table: pa.Table, spec: Spec, index: ImageIndex) -> pa.Table:
    """Adds each image's measures. The rows of a bad image are marked, and those of a forgotten one are gone."""
    for name in spec.images:
        entries = [_NO_IMAGE if cell is None else index[name, cell] for cell in table[name].to_pylist()]
        if any(entry.forgotten for entry in entries):
            table = table.filter([not entry.forgotten for entry in entries])
            entries = [entry for entry in entries if not entry.forgotten]
        for field, column in Measures.of(name)._asdict().items():
            values = [getattr(entry, field) if entry.pack else None for entry in entries]
            table = with_column(table, column, pa.array(values, arrow_type(spec.columns[column])))
        if (bad := np.array([bool(entry.reason) for entry in entries], bool)).any():
            reasons = pa.array([f"{name}: {entry.reason}" for entry in entries])
            table = reject(table, bad, reasons, pa.array([entry.path for entry in entries]))
        for boxes in (column for column, content in spec.contents.items() if content == "boxes"):
            table = with_upright_boxes(table, boxes, entries)
    return table


def _places_of(table: pa.Table, spec: Spec, index: ImageIndex) -> dict[str, tuple[str, int]]:
    """The pack and start of each of the rows' images, by its hash."""
    entries = (index[name, cell] for name in spec.images for cell in table[name].drop_null().to_pylist())
    return {entry.sha256: (entry.pack, entry.start) for entry in entries if entry.pack}


def _with_locators(table: pa.Table, spec: Spec, places: Mapping[str, tuple[str, int]]) -> pa.Table:
    """Staged rows with the pack and start of each image. Neither is part of a fingerprint."""
    for name in spec.images:
        pack, start, _, sha256 = locator_columns(name)
        found = [places[key] if key else (None, None) for key in table[sha256].to_pylist()]
        table = table.append_column(pack, pa.array([place[0] for place in found], pa.string()))
        table = table.append_column(start, pa.array([place[1] for place in found], pa.int64()))
    return table
