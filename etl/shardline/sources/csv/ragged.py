"""Sets aside the rows that have another number of cells than the header, without Python's time for each."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardline.columns.arrays import mask_of
from shardline.sources.csv.rows import PADDING, Dialect


@dataclass(frozen=True)
class RaggedRows:
    """The rows of a block that have too few or too many cells, and are not blank."""

    indexes: NDArray[np.intp]
    texts: pa.Array
    cells: NDArray[np.intp]
    """How many each has."""


def part_rows(text: bytes, dialect: Dialect, width: int) -> tuple[bytes, NDArray[np.bool_], RaggedRows]:
    """The text of a block's rows with `width` cells, which of its rows those are, and the others."""
    offsets = np.append(0, np.minimum(dialect.row_ends(text) + 1, len(text)))
    marks = np.flatnonzero(np.frombuffer(text, np.uint8) == ord(dialect.delimiter))
    cells = np.diff(np.searchsorted(dialect.unquoted(text, marks), offsets)) + 1
    rows = pa.Array.from_buffers(pa.large_string(), len(cells), [None, pa.py_buffer(offsets), pa.py_buffer(text)])
    lines = pc.utf8_rtrim(rows, "\r\n").cast(pa.string())
    whole = (cells == width) & mask_of(pc.not_equal(lines, ""))
    filler = PADDING + dialect.delimiter + ('"' if dialect.quoted else "")
    ragged = ~whole & mask_of(pc.not_equal(pc.utf8_trim(lines, filler), ""))
    kept = np.frombuffer(text, np.uint8)[np.repeat(whole, np.diff(offsets))].tobytes()
    return kept, whole, RaggedRows(np.flatnonzero(ragged), lines.filter(ragged), cells[ragged])
