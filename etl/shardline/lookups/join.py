"""Joins one lookup to the rows of one partition, a batch at a time. No row is added or dropped."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardline.columns.arrays import Mask, combined, cut_lists, mask_of, offsets_of
from shardline.columns.schema import FILE, HASH, REASON, ROW, arrow_type
from shardline.columns.spill import BATCH_ROWS, coalesced
from shardline.columns.times import micros_before
from shardline.lookups.answers import AnswerWriter
from shardline.lookups.database import Conflict, LookupRows
from shardline.lookups.layout import KEY_HASH, TIME, with_key_hash
from shardline.lookups.state import EVERYTHING, NOTHING, LookupState, Reach, overlaps
from shardline.spec import Spec
from shardline.store import Store
from shardline.store.records import Join

# Each batch costs a scan of the lookup, so batches are large.
_ROWS_AT_ONCE = 2**20
_RESULT_BYTES = 256 * 2**20
_FEW_KEYS = 50


class LookupJoin:
    def __init__(self, spec: Spec, rows: LookupRows, state: LookupState, file: Path) -> None:
        self.name = rows.table.lookup
        self._spec, self._rows, self._state = spec, rows, state
        self._as_of = spec.lookups[self.name].as_of
        self._reach = NOTHING if self._as_of else EVERYTHING
        self._answers = None if self._as_of else AnswerWriter(file)
        self._unmatched = 0
        self._keys: set[int] = set()
        self.conflict: Conflict | None = None
        """An extract refuses such rows, but two that overlap can each let one in."""
        self.example: str | None = None
        """The key of a row that found no match."""

    def apply(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        for table in coalesced(tables, _ROWS_AT_ONCE):
            ours = self._ours(table)
            step = max(_RESULT_BYTES // (self._rows.row_bytes * (self._last or 1)), 1)
            for start in range(0, len(table), step):
                joined = self._joined(table.slice(start, step), ours.slice(start, step))
                yield from (joined.slice(first, BATCH_ROWS) for first in range(0, len(joined), BATCH_ROWS))

    def finish(self, store: Store, staging_id: str) -> Join:
        if self._answers:
            self._answers.save(store, staging_id, self.name)
        found = {"answers": not self._as_of, "unmatched": self._unmatched, "few_keys": 0 < len(self._keys) < _FEW_KEYS}
        return self._state.join(self._reach).model_copy(update=found)

    @property
    def _last(self) -> int | None:
        return self._as_of.last if self._as_of else None

    def _ours(self, table: pa.Table) -> pa.Table:
        """Each row's keys and the times that it can see. The lookup's rows within their reach are loaded."""
        keys, time = list(self._rows.table.keys.values()), self._spec.time_of(self.name)
        valid = [mask_of(table[name].is_valid()) for name in [*keys, *([time] if time else [])]]
        asks = np.logical_and.reduce([mask_of(table[REASON].is_null()), *valid])
        earliest, latest = (np.full(len(table), end) for end in EVERYTHING)
        if self._as_of and time:
            times, zone, delay = combined(table[time]), self._spec.zone.key, self._as_of.delay_micros
            latest = micros_before(times, delay, zone)
            if (within := self._as_of.within_micros) is not None:
                earliest = micros_before(times, delay + within, zone)
        reach = _reach_of(earliest[asks], latest[asks])
        self._reach = min(self._reach[0], reach[0]), max(self._reach[1], reach[1])
        self._rows.load(
            (drop, [name for name, span in drop.spans.items() if overlaps(span, reach)]) for drop in self._state.drops
        )
        return with_key_hash((table[name] for name in keys), asks=asks, earliest=earliest, latest=latest)

    def _joined(self, table: pa.Table, ours: pa.Table) -> pa.Table:
        asks = mask_of(ours["asks"])
        ours = ours.append_column("position", pa.array(np.arange(len(ours)))).filter(asks)
        found = self._matches(ours)
        positions = found["position"].to_numpy()
        counts = np.bincount(positions, minlength=len(table))
        offsets, matched = offsets_of(counts), counts > 0
        picks = pa.array(offsets[:-1], mask=~matched)
        self._count_unmatched(table, ~matched & mask_of(table[REASON].is_null()))
        if self._answers:
            self._answers.add(ours[KEY_HASH], found[HASH].take(picks.filter(asks)))
        elif len(self._keys) < _FEW_KEYS:
            self._keys.update(ours[KEY_HASH].unique()[:_FEW_KEYS].to_pylist())
        for name, position in zip(self._rows.table.values, self._rows.values, strict=True):
            column = self._spec.columns[name]
            values = combined(found[position]).cast(arrow_type(self._rows.table.columns[name]))
            values = cut_lists(offsets, values, matched, column.kept) if self._last else values.take(picks)
            table = table.append_column(name, values)
        return table

    def _count_unmatched(self, table: pa.Table, unmatched: Mask) -> None:
        self._unmatched += int(unmatched.sum())
        if self.example is None and unmatched.any():
            time = self._spec.time_of(self.name)
            names = [*self._rows.table.keys.values(), *([time] if time else [])]
            [row] = table.select(list(dict.fromkeys(names))).slice(int(unmatched.argmax()), 1).to_pylist()
            self.example = ", ".join(f"{name} {'null' if v is None else str(v)[:80]}" for name, v in row.items())

    def _matches(self, ours: pa.Table) -> pa.Table:
        """The matches of all rows, by `position` and then oldest first."""
        rows, database = self._rows, self._rows.database
        keys, values = ", ".join(rows.keys), ", ".join(rows.values)
        wanted = f"SEMI JOIN ours USING ({keys})" if keys else ""
        with database.holding("ours", ours):
            # Rows that are the same in all count once.
            database.query(
                f"""
                CREATE OR REPLACE TABLE reached AS
                SELECT {", ".join([*rows.keys, TIME, HASH])}, {values}, min({FILE}) AS {FILE}, min({ROW}) AS {ROW}
                FROM {rows.name} {wanted} WHERE {TIME} BETWEEN ? AND ? GROUP BY ALL
                """,
                *_reach_of(ours["earliest"].to_numpy(), ours["latest"].to_numpy()),
            )
            self.conflict = self.conflict or next(iter(rows.conflicts("reached")), None)
            return database.query(self._selection(values))

    def _selection(self, values: str) -> str:
        keys = self._rows.keys
        equal = [f"ours.{key} = theirs.{key}" for key in keys]
        if not self._as_of:
            on = " AND ".join(equal)
            return f"SELECT position, {HASH}, {values} FROM ours JOIN reached AS theirs ON {on} ORDER BY position"
        on = " AND ".join([*equal, f"latest >= {TIME}"])
        if not self._last:
            return f"""
                SELECT position, {values} FROM ours ASOF JOIN reached AS theirs ON {on}
                WHERE {TIME} >= earliest ORDER BY position
            """
        # With the lookup's rows numbered by key and time, a history is a range of numbers that ends at the match.
        moment, same_key = ", ".join([*keys, TIME]), f"PARTITION BY {', '.join(keys)}" if keys else ""
        return f"""
            WITH numbered AS (SELECT *, row_number() OVER (ORDER BY {moment}, {values}) AS number FROM reached),
            moments AS (
                SELECT {moment}, max(number) AS newest, min(min(number)) OVER ({same_key}) AS oldest
                FROM numbered GROUP BY {moment}
            ),
            histories AS (
                SELECT position, earliest,
                    unnest(generate_series(greatest(oldest, newest - {self._last - 1}), newest)) AS number
                FROM ours ASOF JOIN moments AS theirs ON {on}
            )
            SELECT position, {values} FROM histories JOIN numbered USING (number)
            WHERE {TIME} >= earliest ORDER BY position, number
        """


def _reach_of(earliest: NDArray[np.int64], latest: NDArray[np.int64]) -> Reach:
    return (int(earliest.min()), int(latest.max())) if len(latest) else NOTHING
