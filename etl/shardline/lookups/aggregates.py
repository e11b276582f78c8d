"""Gives our rows the aggregates of one lookup. All its windows, and the partitions of a run, share one sort."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardline.columns.arrays import Mask, combined
from shardline.columns.scalars import micros_before
from shardline.columns.schema import arrow_type, reject
from shardline.formats.values import FLOATS, NULL_INT, SECOND
from shardline.lookups.events import CHUNK_ROWS, Events, Runs
from shardline.lookups.exact import Exact, Floats, Ints
from shardline.lookups.file_arrays import ArrayFolder
from shardline.lookups.reach import bounds, midnights, reach_of
from shardline.lookups.rows import UNTIL, LookupRows
from shardline.lookups.sorting import TICK, EventSorter, ticks_of
from shardline.lookups.state import EVERYTHING, NOTHING, Reach
from shardline.lookups.stored import KEY_HASH, KNOWN
from shardline.lookups.timed import distinct_events
from shardline.lookups.windows import KnownWindows, Windows
from shardline.spec import Column, Spec
from shardline.spec.column import OF_NUMBERS


class Aggregated(NamedTuple):
    rows: pa.Table
    matched: Mask
    """Which rows have any event in their longest window."""
    reach: Reach


class Aggregator:
    def __init__(self, spec: Spec, rows: LookupRows, upcoming: Sequence[Reach], shared: Path | None) -> None:
        """The last two are those of `EventSorter`."""
        name = rows.table.lookup
        self._spec, self._rows, self._lookup, self._columns = spec, rows, spec.lookups[name], spec.aggregated(name)
        self._inputs = {name: rows.values[rows.table.values.index(own)] for name, own in rows.table.inputs.items()}
        self._lengths = sorted({self._lookup.window_of(column) for column in self._columns.values()})
        self.sorter = EventSorter(spec, rows, upcoming, shared, self._lengths[-1], self._in_order)

    def apply(self, table: pa.Table, keys: NDArray[np.uint64], asks: Mask) -> Aggregated:
        """`keys` has the hashes of the rows' keys, and `asks` the rows that can match. The others find no event."""
        spec, state = self._spec, self._rows.state
        order = np.argsort(keys)  # so that the events are read in their own order
        times, keys, asks = combined(table[spec.time_of(state.table.lookup)]).take(order), keys[order], asks[order]
        moments = micros_before(times, 0, spec.zone.key)
        spans = {length: bounds(spec, state, times, length) for length in self._lengths}
        first, last = spans[self._lengths[-1]]
        reach = reach_of(spec, state, first[asks], last[asks]) if asks.any() else NOTHING
        ticks = {length: ticks_of(spec, state, *span) for length, span in spans.items()}
        windows = _windows(self.sorter.covering(reach, keys), keys, asks, ticks)
        back = np.empty_like(order)
        back[order] = np.arange(len(order))
        found = {}
        for length in self._lengths:
            with self._as_known(windows[length], moments) as window:
                totals: dict[str, tuple[Exact, Floats]] = {}
                for name, column in self._columns.items():
                    if self._lookup.window_of(column) == length:
                        found[name] = self._values(name, column, window, totals, moments)
                if length == self._lengths[-1]:
                    matched = window.count(None) > 0
        for name, column in self._columns.items():
            values, too_large = found.pop(name)
            values = values.take(back).cast(arrow_type(column), safe=False)
            why = f"{name}: the {column.aggregate} is too large for type {column.type}"
            table = reject(table.append_column(name, values), too_large[back], why)
        return Aggregated(table, matched[back], reach)

    @contextmanager
    def _as_known(self, windows: Windows, moments: Ints) -> Iterator[Windows]:
        if self._lookup.known:
            with closing(ArrayFolder(self._rows.database.folder / self._rows.name)) as folder:
                yield KnownWindows(windows, moments, folder)
        else:
            yield windows

    def _values(
        self, name: str, column: Column, window: Windows, totals: dict[str, tuple[Exact, Floats]], moments: Ints
    ) -> tuple[pa.Array, Mask]:
        """With the rows whose value no record can hold. `totals` keeps each column's sums, also rounded."""
        own, too_large = self._inputs.get(name), np.zeros(len(moments), bool)
        if own and column.aggregate == "distinct":
            return pa.array(window.distinct(own)), too_large
        is_empty = (counts := window.count(own)) == 0
        if column.aggregate == "count":
            return pa.array(counts), too_large
        if column.aggregate == "seconds_since":
            ticks = window.tick_at_end(own, last=not self._lookup.after)
            micros = self._distance(np.where(is_empty, 0, ticks), moments)
            return pa.array(micros // SECOND if column.type == "int" else micros / SECOND, mask=is_empty), too_large
        assert own
        if column.aggregate in ("min", "max"):
            found = window.extreme(own, np.minimum if column.aggregate == "min" else np.maximum)
            return pa.array(found, mask=is_empty), too_large
        if own not in totals:
            totals[own] = (total := window.total(own).carried()), total.rounded()
        (total, rounded), divisors = totals[own], np.maximum(counts, 1)
        if column.aggregate == "sum" and column.type == "int":
            whole, too_large = total.as_ints()
            return pa.array(whole), too_large | (whole == NULL_INT)
        if column.aggregate == "sum":
            return pa.array(rounded), np.abs(rounded) > np.finfo(np.float32).max
        if column.aggregate == "mean":
            return pa.array(rounded / divisors, mask=is_empty), too_large
        spread = window.total(own, of_squares=True).times(counts) - total.squared()
        return pa.array(np.sqrt(spread.rounded()) / divisors, mask=is_empty), too_large

    def _distance(self, ticks: Ints, moments: Ints) -> Ints:
        """In microseconds. A date counts from its midnight, so that yesterday lies a day back."""
        times, is_date = ticks >> 2, ticks & 3 == 2
        if is_date.any():
            times[is_date] = midnights(times[is_date], self._rows.state)
        return np.maximum(times - moments, 0) if self._lookup.after else moments - times

    def _in_order(self, reached: str, _: Path) -> Iterator[pa.RecordBatch]:
        rows, table, selected = self._rows, self._rows.table, {"key": "key", "tick": "tick"}
        relation = f"SELECT {KEY_HASH} AS key, {TICK} AS tick, * FROM {distinct_events(rows, reached)}"
        if table.known:
            selected |= {"known": KNOWN, "until": f"coalesce({UNTIL}, {EVERYTHING[1]})"}
        for name, own in self._inputs.items():
            kind, is_float = self._columns[name].aggregate, table.columns[table.inputs[name]].type in FLOATS
            if kind in OF_NUMBERS:
                selected[own] = f"{own}::{'DOUBLE' if is_float else 'BIGINT'}"
            selected.setdefault(own, f"if({own} IS NULL, NULL, 0)::TINYINT")
            if kind == "distinct" and table.known:
                selected[f"{own}_rank"] = f"dense_rank() OVER (PARTITION BY key ORDER BY {own})"
            elif kind == "distinct":
                same = f"OVER (PARTITION BY key, {own} ORDER BY tick)"
                selected[f"{own}_before"] = f"if({own} IS NULL, NULL, tick - lag(tick) {same})"
                selected[f"{own}_after"] = f"if({own} IS NULL, NULL, lead(tick) {same} - tick)"
        columns = ", ".join(f'{sql} AS "{name} "' for name, sql in selected.items())
        query = f"SELECT {columns} FROM ({relation}) ORDER BY 1, 2"
        with self._rows.database.streaming(query, CHUNK_ROWS) as reader:
            for batch in chain([pa.RecordBatch.from_pylist([], reader.schema)], reader):
                yield batch.rename_columns(list(selected))


def _windows(
    events: Events, keys: NDArray[np.uint64], asks: Mask, ticks: Mapping[int, tuple[Ints, Ints]]
) -> dict[int, Windows]:
    """`ticks` has the first and the last of each window, by its length."""
    start, stop = events.of_keys(keys)
    runs, windows = Runs(start, np.where(asks, stop, start)), dict[int, Windows]()
    for length in sorted(ticks, reverse=True):  # each lies within the longer one, and shares an end with it
        (low, high), longer = ticks[length], ticks[min(windows)] if windows else None
        if longer is None or not np.array_equal(high, longer[1]):
            runs = Runs(runs.start, events.first_from(runs, high + 1))
        if longer is None or not np.array_equal(low, longer[0]):
            runs = Runs(events.first_from(runs, low), runs.stop)
        windows[length] = Windows(events, runs, high - low)
    return windows
