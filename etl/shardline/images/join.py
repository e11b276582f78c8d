"""Joins rows with what became of their images. An image column stays a path until its rows are converted."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardline.columns.arrays import Mask, combined, list_array, list_parts, mask_of
from shardline.columns.schema import arrow_type, reject, with_column
from shardline.images.packs import ImageIndex, IndexEntry, load_index, locator_columns
from shardline.spec import Spec
from shardline.spec.images import STATED_SIZE, Measures
from shardline.store import Store
from shardline.store.records import Drop

# Places COCO's boxes on the stored image, and rejects the rows whose boxes cannot be on it.

# For each EXIF orientation from 1: whether the axes swap, and then whether y and x run backwards.
_TURNS = np.array([(0, 0, 0), (0, 0, 1), (0, 1, 1), (0, 1, 0), (1, 0, 0), (1, 0, 1), (1, 1, 1), (1, 1, 0)], bool)
_ROUNDING_PIXELS = 1


def _with_upright_boxes(table: pa.Table, name: str, entries: list[IndexEntry]) -> pa.Table:
    """Turns COCO's x, y, width and height in pixels into top, left, bottom and right as shares of the upright image."""
    offsets, flat = list_parts(combined(table[name]))
    boxes = flat.to_numpy(zero_copy_only=False).reshape(-1, 2, 2)
    rows = np.repeat(np.arange(len(entries)), np.diff(offsets) // 4)
    frames, turns, swapped = _frames(table, entries)
    pixels = boxes.cumsum(axis=1)[:, :, ::-1]
    corners = (pixels / frames[rows, None, :]).clip(0, 1)

    def in_any_box(found: Mask) -> Mask:
        return np.bincount(rows[found], minlength=len(entries)) > 0

    in_shares = (np.diff(offsets) > 0) & ~in_any_box((boxes > 1).any(axis=(1, 2)))
    overhangs = in_any_box((pixels[:, 1] > frames[rows] + _ROUNDING_PIXELS).any(axis=1))
    faults = {
        "a `bbox` has no width or no height": in_any_box((boxes[:, 1] == 0).any(axis=1)),
        "every `bbox` is from 0 to 1, but COCO's are in pixels": in_shares,
        "`width` and `height` are swapped, and a `bbox` does not fit the real size": swapped & overhangs,
        "a `bbox` lies outside the image": in_any_box((corners[:, 0] == corners[:, 1]).any(axis=1)),
    }
    loaded = np.array([bool(entry.pack) for entry in entries], bool)
    for fault, bad in faults.items():
        table = reject(table, bad & loaded, f"{name}: {fault}", pa.array([e.path for e in entries], pa.string()))

    turns = turns[rows, None, :]
    corners = np.where(turns[:, :, :1], corners[:, :, ::-1], corners)
    corners = np.sort(np.where(turns[:, :, 1:], 1 - corners, corners), axis=1)
    return with_column(table, name, list_array(offsets, pa.array(corners.reshape(-1)), mask_of(table[name].is_valid())))


def _frames(table: pa.Table, entries: list[IndexEntry]) -> tuple[NDArray[np.float64], Mask, Mask]:
    """For each row: the size that its boxes were drawn in, the turn that they need, and whether its size is swapped."""
    turns = _TURNS[np.array([entry.orientation - 1 for entry in entries], np.intp)]
    upright = np.array([(entry.full_height, entry.full_width) for entry in entries], float).reshape(-1, 2)
    stated = np.stack([table[column].fill_null(0).to_numpy() for column in STATED_SIZE], axis=1)
    swapped = ~turns[:, 0] & (stated == upright[:, ::-1]).all(axis=1) & (stated[:, 0] != stated[:, 1])
    trusted = (stated > 0).all(axis=1) & ~swapped
    frames = np.where(trusted[:, None], stated, np.where(turns[:, :1], upright[:, ::-1], upright)).clip(1)
    # A tool that honours EXIF states the upright size, and its boxes are upright already.
    honoured = turns[:, 0] & ((frames[:, 0] - frames[:, 1]) * (upright[:, 0] - upright[:, 1]) > 0)
    return frames, turns & ~honoured[:, None], swapped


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
            table = _with_upright_boxes(table, boxes, entries)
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
