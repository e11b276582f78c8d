"""Places COCO's boxes on the stored image, and rejects the rows whose boxes cannot be on it."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardline.columns.arrays import Mask, combined, list_array, list_parts, mask_of
from shardline.columns.schema import reject, with_column
from shardline.images.index import IndexEntry
from shardline.spec.images import STATED_SIZE

# For each EXIF orientation from 1: whether the axes swap, and then whether y and x run backwards.
_TURNS = np.array([(0, 0, 0), (0, 0, 1), (0, 1, 1), (0, 1, 0), (1, 0, 0), (1, 0, 1), (1, 1, 1), (1, 1, 0)], bool)
_ROUNDING_PIXELS = 1


def with_upright_boxes(table: pa.Table, name: str, entries: list[IndexEntry]) -> pa.Table:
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
