"""Sorts a warehouse's rows, which are still text, into windows."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import combined
from shardline.columns.parse import parse_cells
from shardline.columns.spill import SpillBuffer
from shardline.columns.times import partitions_of, to_timestamp
from shardline.sources.sql.selection import Selection
from shardline.spec import Partitioning, Spec
from shardline.store.records import new_id


class Placer:
    def __init__(self, spec: Spec, partitioning: Partitioning, selection: Selection, scratch: Path) -> None:
        self._spec = spec
        self._partitioning = partitioning
        self._selection = selection
        self._scratch = scratch

    def times(self, table: pa.Table) -> pa.Array:
        column, zone = self._spec.columns[self._partitioning.column], self._partitioning.timezone
        cells = combined(table[self._selection.time_name])
        times = to_timestamp(parse_cells(cells, column, self._spec.source, zone)[0], [], zone)
        if times.null_count and self._selection.can_narrow:
            # A bad time that begins with a date goes with that day's drop, and is unassigned there.
            day = pc.utf8_slice_codeunits(cells.cast(pa.string()), 0, 10)
            times = pc.coalesce(times, to_timestamp(day, [], zone))
        return times

    def place(self, tables: Iterable[pa.Table], key_of: Callable[[str | None], str | None]) -> SpillBuffer[str]:
        """Reads all tables. `key_of` maps a window's name, or None for no usable time, to a key, or None to skip."""
        buffer: SpillBuffer[str] = SpillBuffer(self._scratch / new_id(), self._selection.schema)
        for table in filter(len, tables):
            codes, names = partitions_of(self.times(table), self._partitioning)
            keys = [key_of(name) for name in names]
            kept = np.array([key is not None for key in keys])[codes]
            buffer.scatter(table.filter(kept), codes[kept], [key or "" for key in keys])
        buffer.close()
        return buffer
