"""Finds the rows of a lookup that lie nearest to each of ours in time, where none is known late or corrected."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardline.columns.arrays import Mask
from shardline.columns.schema import HASH
from shardline.lookups.events import CHUNK_ROWS, Runs
from shardline.lookups.exact import Ints
from shardline.lookups.reach import bounds, reach_of
from shardline.lookups.rows import Conflict, LookupRows
from shardline.lookups.sorting import TICK, EventSorter, ticks_of
from shardline.lookups.state import NOTHING, Reach
from shardline.lookups.stored import KEY_HASH, NANOS, TIME
from shardline.lookups.timed import distinct_events
from shardline.spec import Spec

_VALUES, _CLASHING = "values", "clashing"


class Matches(NamedTuple):
    """For each of our rows, a run of the lookup's."""

    runs: Runs
    reach: Reach
    conflict: Conflict | None
    file: Path

    @property
    def row_bytes(self) -> int:
        """The most that the matches of one of our rows take, if they are of the usual size."""
        with pa.memory_map(str(self.file)) as file:
            first = pa.ipc.open_file(file).get_batch(0)
            return (first.nbytes // max(len(first), 1) + 1) * int((self.runs.stop - self.runs.start).max(initial=1))

    def of(self, rows: slice) -> tuple[Ints, pa.Table]:
        """How many matches each of some rows has, and their values, the oldest first."""
        start, counts = self.runs.start[rows], self.runs.stop[rows] - self.runs.start[rows]
        picks = np.repeat(start - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
        chunk = picks // CHUNK_ROWS
        order = np.argsort(chunk.astype(np.min_scalar_type(chunk.max(initial=0))), kind="stable")
        back = np.empty_like(order)
        back[order] = np.arange(len(order))
        with pa.memory_map(str(self.file)) as file:
            reader = pa.ipc.open_file(file)
            groups = np.split(picks[order] % CHUNK_ROWS, np.cumsum(np.bincount(chunk))[:-1])
            found = [reader.get_batch(index).take(group) for index, group in enumerate(groups) if len(group)]
            return counts, pa.Table.from_batches(found, reader.schema).combine_chunks().take(back)


class LookupTimeline:
    def __init__(self, spec: Spec, rows: LookupRows, upcoming: Sequence[Reach], shared: Path | None) -> None:
        """The last two are those of `EventSorter`."""
        self._spec, self._rows, self._lookup = spec, rows, spec.lookups[rows.table.lookup]
        assert self._lookup.timing
        self._length = self._lookup.timing.within_micros
        self.sorter = EventSorter(spec, rows, upcoming, shared, self._length, self._in_order)

    def matches(self, times: pa.Array, keys: NDArray[np.uint64], asks: Mask) -> Matches:
        """`keys` has the hashes of our rows' keys, and `asks` the rows that can match."""
        spec, state, order = self._spec, self._rows.state, np.argsort(keys)  # the lookup's rows lie in that order
        keys, asks = keys[order], asks[order]
        first, last = bounds(spec, state, times.take(order), self._length)
        reach = reach_of(spec, state, first[asks], last[asks]) if asks.any() else NOTHING
        events, (low, high) = self.sorter.covering(reach, keys), ticks_of(spec, state, first, last)
        start, stop = events.of_keys(keys)
        stop = events.first_from(Runs(start, np.where(asks, stop, start)), high + 1)
        if self._lookup.after:
            start = events.first_from(Runs(start, stop), low)
            stop = np.minimum(stop, start + 1)
        else:
            start = events.first_from(Runs(np.maximum(start, stop - (self._lookup.last or 1)), stop), low)
        runs = Runs(np.empty_like(start), np.empty_like(stop))
        runs.start[order], runs.stop[order] = start, stop
        clashing = np.intersect1d(np.fromfile(events.path / _CLASHING, np.uint64), keys[asks])
        return Matches(runs, reach, self._conflict(clashing, reach), events.path / _VALUES)

    def _conflict(self, keys: NDArray[np.uint64], reach: Reach) -> Conflict | None:
        if not len(keys):
            return None
        self._rows.load(reach)
        with self._rows.database.holding("doubted", pa.table({KEY_HASH: keys})):
            asked = f"{self._rows.name} SEMI JOIN doubted USING ({KEY_HASH})"
            found = self._rows.conflicts(f"(FROM {asked} WHERE {TIME} BETWEEN {reach[0]} AND {reach[1]})")
        return next(iter(found), None)

    def _in_order(self, reached: str, folder: Path) -> Iterator[pa.RecordBatch]:
        """Leaves the values in batches of `CHUNK_ROWS`, and the keys that have unlike rows at one tick."""
        rows, lookup = self._rows, self._lookup
        # Of rows with one time, a single match is one with a value.
        ties = [f"{name} NULLS {'LAST' if lookup.last or lookup.after else 'FIRST'}" for name in rows.values]
        query = f"""
            SELECT {KEY_HASH} AS key, {TICK} AS tick, {HASH}, {", ".join(rows.values)}
            FROM {distinct_events(rows, reached) if lookup.last else reached}
            ORDER BY {", ".join(["key", "tick", NANOS, *ties])}
        """
        with rows.database.streaming(query, CHUNK_ROWS) as reader, (folder / _CLASHING).open("wb") as clashing:
            empty = pa.RecordBatch.from_pylist([], reader.schema)
            with pa.ipc.new_file(str(folder / _VALUES), empty.select(rows.values).schema) as values:
                before = empty
                for batch in _exact_chunks(reader):
                    values.write_batch(batch.select(rows.values))
                    key, tick, hashes = (np.append(before[at], batch[at]) for at in range(3))
                    if not rows.table.keeps_ties:
                        tied = (key[1:] == key[:-1]) & (tick[1:] == tick[:-1])
                        clashing.write(key[1:][tied & (hashes[1:] != hashes[:-1])].data)
                    before = batch[-1:]
                    yield batch.select(["key", "tick"])


def _exact_chunks(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    """The last one is shorter, and may be empty."""
    held = pa.RecordBatch.from_pylist([], reader.schema)
    for batch in reader:
        held = pa.concat_batches([held, batch]) if len(held) else batch
        while len(held) >= CHUNK_ROWS:
            yield held[:CHUNK_ROWS]
            held = held[CHUNK_ROWS:]
    yield held
