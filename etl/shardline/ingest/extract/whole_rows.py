"""Hashes a lookup's rows with their undeclared columns, since those may be all that tells two events apart."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import combined, mask_of
from shardline.columns.hashing import Hashes, row_hashes
from shardline.columns.schema import REASON
from shardline.columns.texts import as_text
from shardline.errors import DataError
from shardline.formats.digest import digest
from shardline.lookups.stored import WHOLE
from shardline.sources.base import Source


def with_whole_hashes(cells: Iterator[pa.Table], source: Source, name: str, copy: Path) -> Iterator[pa.Table]:
    """A row whose other columns cannot be read goes by its declared ones alone."""
    found = [np.zeros(0, np.uint64)]
    with suppress(DataError, pa.ArrowException):
        found += map(_hashes, source.all_cells(name, copy))
    hashes, start = np.concatenate(found), 0
    for table in cells:
        own = hashes[start : (start := start + len(table))]
        yield table.append_column(WHOLE, pa.array(np.pad(own, (0, len(table) - len(own)))))


def _hashes(table: pa.Table) -> Hashes:
    """Neither the order of the columns nor an empty cell counts."""
    total = np.zeros(len(table), np.uint64)
    for name in set(table.column_names) - {REASON}:
        text = as_text(combined(table[name]))
        seed = int(digest(name.strip().casefold())[:15], 16)
        total += row_hashes(pa.table({name: text}), [name], seed) * mask_of(pc.not_equal(text, ""))
    return total
