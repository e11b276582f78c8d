"""Tries a drafted column on a sample's cells. The parser that a run uses is the judge."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.parse import parse_cells
from shardline.columns.schema import as_text
from shardline.spec import Column
from shardline.spec.base import SpecKeys
from shardline.spec.source import CellOptions

PROBED_ROWS = 2000
TOLERANCE = 0.01
"""The share of its cells that may fail, for a column to get a type."""


@dataclass(frozen=True)
class TypeGuess:
    keys: SpecKeys
    values: pa.Array
    failed: int = 0
    """How many cells do not parse. They are null among the values."""
    example: str | None = None
    """The first of those."""
    doubt: str | None = None
    """Why the column stays text though it looks like more."""


def try_type(cells: pa.Array, keys: SpecKeys, options: CellOptions, tolerance: float = TOLERANCE) -> TypeGuess | None:
    """The cells as a column with these keys, or None if too many fail."""
    values, bad = parse_cells(cells, Column(**keys), options, "UTC")
    if (failed := int(bad.sum())) > tolerance * (len(values) - values.null_count):
        return None
    example = str(as_text(cells.slice(int(bad.argmax()), 1))[0])[:30] if failed else None
    return TypeGuess(keys, values, failed, example)


def texts_of(cells: pa.Array, options: CellOptions) -> pa.Array:
    """The distinct texts that are not null."""
    return parse_cells(cells, Column(type="string"), options, "UTC")[0].drop_null().unique()


def share(texts: pa.Array, pattern: str) -> float:
    return pc.mean(pc.match_substring_regex(texts, pattern).cast(pa.int8())).as_py() or 0.0
