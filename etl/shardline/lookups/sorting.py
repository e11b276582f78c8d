"""Sorts a lookup's rows by key and time, once for all the partitions of a run that reach the same ones."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardline.columns.scalars import to_date
from shardline.columns.schema import TIMESTAMP
from shardline.columns.spill import BATCH_ROWS
from shardline.formats.digest import digest
from shardline.lookups import file_arrays
from shardline.lookups.events import Events
from shardline.lookups.exact import Ints
from shardline.lookups.file_arrays import ArrayFolder
from shardline.lookups.reach import bounds, joined, reach_of, sees_rounded_up
from shardline.lookups.rows import LookupRows
from shardline.lookups.state import EVERYTHING, NOTHING, LookupState, Reach
from shardline.lookups.stored import KEY_HASH, NANOS, TIME
from shardline.lookups.times import DAYS_END
from shardline.spec import Spec
from shardline.store.records import new_id

# A tick is a quarter of a microsecond. A time that was rounded up lies one tick early, and a day's end two.
TICK = f"4 * {TIME} - ({NANOS} < 0)::BIGINT - ({NANOS} = {DAYS_END})::BIGINT"
_FEW_PARTITIONS = 2

InOrder = Callable[[str, Path], Iterator[pa.RecordBatch]]
"""Gives what `Events` takes, of a relation of the lookup's rows. It may leave files in the folder."""


def ticks_of(spec: Spec, state: LookupState, first: Ints, last: Ints) -> tuple[Ints, Ints]:
    """Some `bounds` in ticks."""
    return 4 * np.maximum(first, -(2**60)), 4 * np.minimum(last, 2**60) + 3 * sees_rounded_up(spec, state)


class EventSorter:
    def __init__(
        self,
        spec: Spec,
        rows: LookupRows,
        upcoming: Sequence[Reach],
        shared: Path | None,
        length: int | None,
        in_order: InOrder,
    ) -> None:
        """`upcoming` has the spans of the partitions to build, in order. Other workers use the folder `shared` too.

        `length` is that of the longest window.
        """
        self._spec, self._rows, self._shared, self._length, self._in_order = spec, rows, shared, length, in_order
        self._is_small_run = len(upcoming) <= _FEW_PARTITIONS
        self._upcoming = upcoming if spec.partition and spec.time_of(rows.table.lookup) == spec.partition.column else ()
        self._events: Events | None = None
        self._covered = NOTHING

    def close(self) -> None:
        if self._events:
            self._events.close()
        self._events = None

    def covering(self, reach: Reach, keys: NDArray[np.uint64]) -> Events:
        """Events among which are all with these hashes of keys, and within reach. They last until the next call."""
        if self._events and self._covered != NOTHING and joined(self._covered, reach) == self._covered:
            return self._events
        self.close()
        if self._is_small_run and len(keys) < BATCH_ROWS and self._covered == NOTHING:
            # A night's few rows need not have a long history sorted.
            with self._rows.database.holding("asked", pa.table({KEY_HASH: keys})):
                return self._sorted(self._rows.database.folder / new_id(), reach, f"SEMI JOIN asked USING ({KEY_HASH})")
        block = next((block for block in self._blocks if joined(block, reach) == block), None)
        if block is None:  # our rows come in any order, so a second sort had better be the last
            block = EVERYTHING if self._covered != NOTHING or not self._spec.partition else reach
        self._covered = block
        name = digest(self._rows.table.lookup, self._in_order.__qualname__, block)
        return self._sorted((self._shared or self._rows.database.folder) / name, block)

    def _sorted(self, place: Path, reach: Reach, narrowing: str = "") -> Events:
        def batches() -> Iterator[pa.RecordBatch]:
            self._rows.load(reach)
            reached = f"(FROM {self._rows.name} {narrowing} WHERE {TIME} BETWEEN {reach[0]} AND {reach[1]})"
            return self._in_order(reached, place)

        with ExitStack() as stack:
            self._events = Events(stack.enter_context(closing(ArrayFolder(place))), batches)
            stack.pop_all()
        return self._events

    @cached_property
    def _blocks(self) -> list[Reach]:
        """What neighbouring partitions can reach together. Twice the rows of one window halve the repeated work."""
        rows_within, blocks, most = self._rows.state.rows_within, list[Reach](), 0
        for need in self._needs if self._upcoming else ():
            if blocks and need[0] <= blocks[-1][1] + 1 and rows_within(joined(blocks[-1], need)) <= most:
                blocks[-1] = joined(blocks[-1], need)
            else:
                blocks.append(need)
                most = 0
            most = max(most, 2 * rows_within(need), file_arrays.RESIDENT_ROWS)
        return blocks

    @property
    def _needs(self) -> list[Reach]:
        """What each upcoming partition can reach."""
        spec, state = self._spec, self._rows.state
        times = pa.array([time for first, end in self._upcoming for time in (first, end - 1)]).cast(TIMESTAMP)
        if spec.columns[spec.time_of(state.table.lookup) or ""].type == "date":
            times = to_date(times, [], spec.zone.key)
        first, last = (ends.reshape(-1, 2) for ends in bounds(spec, state, times, self._length))
        return [reach_of(spec, state, *ends) for ends in zip(first, last, strict=True)]
