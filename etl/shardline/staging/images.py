"""Joins rows with what became of their images. An image column stays a path until its rows are converted."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from shardline.arrays import list_parts, mask_of, whole
from shardline.images.index import Entry, Index
from shardline.images.packs import locator_columns
from shardline.spec import Spec
from shardline.spec.images import STATED_SIZE, Measures
from shardline.staging.lists import list_array
from shardline.staging.schema import arrow_type, reject, with_column

_NO_IMAGE = Entry("", "", "", "")
# For each EXIF orientation from 1: whether the axes swap, and then whether y and x run backwards.
_TURNS = np.array([(0, 0, 0), (0, 0, 1), (0, 1, 1), (0, 1, 0), (1, 0, 0), (1, 0, 1), (1, 1, 1), (1, 1, 0)], bool)


def measured(table: pa.Table, spec: Spec, index: Index) -> pa.Table:
    """With each image's measures. The rows of a bad image are marked, and those of a forgotten one are gone."""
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
            table = with_column(table, boxes, _upright_boxes(table, boxes, entries))
    return table


def places_of(table: pa.Table, spec: Spec, index: Index) -> dict[str, tuple[str, int]]:
    """The pack and start of each of the rows' images, by its hash."""
    entries = (index[name, cell] for name in spec.images for cell in table[name].drop_null().to_pylist())
    return {entry.sha256: (entry.pack, entry.start) for entry in entries if entry.pack}


def located(table: pa.Table, spec: Spec, places: Mapping[str, tuple[str, int]]) -> pa.Table:
    """Staged rows with the pack and start of each image. Neither is part of a fingerprint."""
    for name in spec.images:
        pack, start, _, sha256 = locator_columns(name)
        found = [places[key] if key else (None, None) for key in table[sha256].to_pylist()]
        table = table.append_column(pack, pa.array([place[0] for place in found], pa.string()))
        table = table.append_column(start, pa.array([place[1] for place in found], pa.int64()))
    return table


def _upright_boxes(table: pa.Table, name: str, entries: list[Entry]) -> pa.Array:
    """From COCO's x, y, width and height in pixels, to top, left, bottom and right as shares of the upright image."""
    offsets, flat = list_parts(whole(table[name]))
    turns = _TURNS[np.array([entry.orientation - 1 for entry in entries], np.intp)]
    upright = np.array([(entry.full_height, entry.full_width) for entry in entries], float).reshape(-1, 2)
    stated = np.stack([table[column].fill_null(0).to_numpy() for column in STATED_SIZE], axis=1)
    known = (stated > 0).all(axis=1, keepdims=True)
    frames = np.where(known, stated, np.where(turns[:, :1], upright[:, ::-1], upright)).clip(1)
    # A tool that honours EXIF states the upright size, and its boxes are upright already.
    honoured = turns[:, 0] & ((frames[:, 0] - frames[:, 1]) * (upright[:, 0] - upright[:, 1]) > 0)
    rows = np.repeat(np.arange(len(entries)), np.diff(offsets) // 4)
    turns = (turns & ~honoured[:, None])[rows, None, :]
    boxes = flat.to_numpy(zero_copy_only=False).reshape(-1, 2, 2)
    corners = (boxes.cumsum(axis=1)[:, :, ::-1] / frames[rows, None, :]).clip(0, 1)
    corners = np.where(turns[:, :, :1], corners[:, :, ::-1], corners)
    corners = np.sort(np.where(turns[:, :, 1:], 1 - corners, corners), axis=1)
    return list_array(offsets, pa.array(corners.reshape(-1)), mask_of(table[name].is_valid()))
