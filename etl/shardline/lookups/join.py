"""Joins one lookup to the rows of one partition. No row is added or dropped, and their order stays."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardline.columns.arrays import Mask, combined, cut_lists, mask_of, offsets_of
from shardline.columns.scalars import micros_before
from shardline.columns.schema import FILE, REASON, arrow_type, traced_schema
from shardline.columns.spill import BATCH_ROWS, SpillBuffer, coalesced
from shardline.lookups.aggregates import Aggregator
from shardline.lookups.answers import AnswerWriter, answers_of
from shardline.lookups.reach import bounds, joined, reach_of, sees_rounded_up
from shardline.lookups.rows import Conflict, LookupRows
from shardline.lookups.state import EVERYTHING, NOTHING
from shardline.lookups.stored import KEY_HASH, all_valid, with_key_hash
from shardline.lookups.timed import reached_rows, timed_matches
from shardline.lookups.timeline import LookupTimeline
from shardline.lookups.versions import Versions
from shardline.spec import Spec

_RESULT_BYTES = 64 * 2**20
FEW_KEYS = 50


class OpenLookup(NamedTuple):
    """What the joins of a run share."""

    rows: LookupRows
    history: Versions | None
    """There is one, though maybe an empty one, unless the lookup has a time."""
    aggregator: Aggregator | None
    timeline: LookupTimeline | None
    """There is one if the lookup has a time, matched columns and no `known`."""

    def close(self) -> None:
        for one in (self.aggregator, self.timeline):
            if one:
                one.sorter.close()


class LookupJoin:
    """Without a timeline, the keys and times go to DuckDB in one join, while the rows wait on disk."""

    def __init__(self, spec: Spec, opened: OpenLookup, folder: Path) -> None:
        rows, history, self._aggregator, self._timeline = opened
        self.name = rows.table.lookup
        self._spec, self._rows, self._history, self._file = spec, rows, history, folder / rows.name
        self._lookup, self._last = spec.lookups[self.name], spec.lookups[self.name].last
        self._matched = spec.matched(self.name)
        self._asked = [*rows.table.keys.values(), *filter(None, [spec.time_of(self.name)])]
        self._time = spec.time_of(self.name) or (spec.partition.column if spec.partition else None)
        self._ours, self._found = f"{rows.name}_ours", f"{rows.name}_found"
        self.reach = self._own_reach = EVERYTHING if history else NOTHING
        """Of all its columns, and of those that are no aggregates."""
        self.answers = AnswerWriter(self._file.with_suffix(".answers")) if history else None
        self.unmatched = 0
        self.keys: set[int] = set()
        self.conflict: Conflict | None = None
        """An extract refuses such rows, but two that overlap can each let one in."""
        self.example: str | None = None
        """The key of a row that found no match."""

    def apply(self, tables: Iterable[pa.Table]) -> Iterable[pa.Table]:
        tables = self._with_matches(tables) if self._matched else tables
        return map(self._with_aggregates, coalesced(tables, BATCH_ROWS)) if self._aggregator else tables

    def _with_aggregates(self, table: pa.Table) -> pa.Table:
        assert self._aggregator
        asks, hashes = self._asking(table), self._key_hashes(table)
        found = self._aggregator.apply(table, hashes, asks)
        self.reach = joined(self.reach, found.reach)
        if not self._matched:
            self._note_keys(hashes[asks])
            self._count_unmatched(table, ~found.matched & mask_of(table[REASON].is_null()))
        return found.rows

    def _with_matches(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        tables = iter(tables)
        if (first := next(tables, None)) is None:
            return
        present = {name: column for name, column in self._spec.columns.items() if name in first.column_names}
        schema = traced_schema(present).append(pa.field(FILE, pa.int32()))
        uniform = (table.select(schema.names).cast(schema) for table in chain([first], tables))
        if self._timeline:
            for table in coalesced(uniform, BATCH_ROWS):
                yield from self._with_nearest(table, self._timeline)
            return
        waiting: SpillBuffer[None] = SpillBuffer(
            self._file, schema.append(pa.field(KEY_HASH, pa.uint64())), compressed=False
        )
        for table in coalesced(uniform, BATCH_ROWS):
            waiting.add(None, table.append_column(KEY_HASH, self._ask(table, waiting.rows.get(None, 0))))
        waiting.close()
        if not waiting.rows:
            return
        self._match()
        position, step = 0, min(_RESULT_BYTES // (self._rows.row_bytes * self._longest()) + 1, BATCH_ROWS)
        for table in waiting.read(None):
            for start in range(0, len(table), step):
                yield self._answered(table.slice(start, step), position + start)
            position += len(table)
        self._rows.database.query(f"DROP TABLE {self._found}")

    def _with_nearest(self, table: pa.Table, timeline: LookupTimeline) -> Iterator[pa.Table]:
        asks, hashes = self._asking(table), self._key_hashes(table)
        found = timeline.matches(combined(table[self._time]), hashes, asks)
        self.reach, self.conflict = joined(self.reach, found.reach), self.conflict or found.conflict
        self._note_keys(hashes[asks])
        step = _RESULT_BYTES // max(found.row_bytes, 1) + 1
        for start in range(0, len(table), step):
            yield self._with_values(table.slice(start, step), *found.of(slice(start, start + step)))

    def _key_hashes(self, table: pa.Table) -> NDArray[np.uint64]:
        keys = (table[name] for name in self._rows.table.keys.values())
        return with_key_hash(keys, place=np.arange(len(table)))[KEY_HASH].to_numpy()

    def _ask(self, table: pa.Table, position: int) -> pa.Array:
        """Gives DuckDB the rows that can match. Returns the hashes of their keys, with nulls for the other rows."""
        asks = self._asking(table)
        columns: dict[str, NDArray[np.int64]] = {"position": np.arange(position, position + len(table))}
        columns["moment"] = self._moments(table)
        if self._time and self._lookup.timing:
            state, within = self._rows.state, self._lookup.timing.within_micros
            earliest, latest = bounds(self._spec, state, combined(table[self._time]), within)
            columns |= {"earliest": earliest, "latest": latest}
            if asks.any():
                self._own_reach = joined(self._own_reach, reach_of(self._spec, state, earliest[asks], latest[asks]))
        ours = with_key_hash((table[name] for name in self._rows.table.keys.values()), **columns)
        database, hashes = self._rows.database, ours[KEY_HASH].to_numpy()
        with database.holding("fresh", ours.drop_columns(KEY_HASH).filter(asks)):
            verb = f"INSERT INTO {self._ours}" if position else f"CREATE OR REPLACE TABLE {self._ours} AS"
            database.query(f"{verb} FROM fresh")
        self._note_keys(hashes[asks])
        return pa.array(hashes, mask=~asks)

    def _asking(self, table: pa.Table) -> Mask:
        return mask_of(table[REASON].is_null()) & all_valid(table, self._asked)

    def _note_keys(self, hashes: NDArray[np.uint64]) -> None:
        if self._lookup.timing and len(self.keys) < FEW_KEYS:
            self.keys.update(pc.unique(hashes)[:FEW_KEYS].to_pylist())

    def _moments(self, table: pa.Table) -> NDArray[np.int64]:
        if self._time is None:
            return np.zeros(len(table), np.int64)
        return micros_before(combined(table[self._time]), 0, self._spec.zone.key)

    def _match(self) -> None:
        rows, query = self._rows, self._rows.database.query
        rows.load(self._own_reach)
        self.reach = joined(self.reach, self._own_reach)
        if self._history:
            self._history.load(query(f"SELECT min(moment) FROM {self._ours}")[0][0].as_py() or 0)
            asked = f"SEMI JOIN {self._ours} USING ({', '.join(rows.keys)})"
            query(f"CREATE OR REPLACE TABLE reached AS FROM {rows.name} {asked}")
            found = self._history.matches(self._ours, rows.keys, "reached")
        else:
            reached = reached_rows(rows, self._ours, rounded_up=sees_rounded_up(self._spec, rows.state))
            query(f"CREATE OR REPLACE TABLE reached AS {reached}", *self._own_reach)
            found = timed_matches(rows, self._lookup, self._ours, "reached")
        self.conflict = next(iter(rows.conflicts("reached")), None)
        query(f"""
            CREATE OR REPLACE TABLE {self._found} AS {found} ORDER BY position;
            DROP TABLE reached; DROP TABLE {self._ours}
        """)

    def _longest(self) -> int:
        """The most matches that any row has."""
        counts = f"SELECT max(n) FROM (SELECT count(*) AS n FROM {self._found} GROUP BY position)"
        return (self._rows.database.query(counts)[0][0].as_py() or 1) if self._last else 1

    def _answered(self, table: pa.Table, first: int) -> pa.Table:
        """The rows from position `first` on, with the lookup's columns."""
        selection = f"FROM {self._found} WHERE position >= ? AND position < ? ORDER BY position, number"
        found = self._rows.database.query(selection, first, first + len(table))
        counts = np.bincount(found["position"].to_numpy() - first, minlength=len(table))
        if self.answers:
            asks, picks = combined(table[KEY_HASH].is_valid()), pa.array(offsets_of(counts)[:-1], mask=counts == 0)
            answers = answers_of(found, self._rows).take(picks.filter(asks))
            self.answers.add(table[KEY_HASH].filter(asks), answers, self._moments(table)[mask_of(asks)])
        return self._with_values(table.drop_columns(KEY_HASH), counts, found)

    def _with_values(self, table: pa.Table, counts: NDArray[np.int64], found: pa.Table) -> pa.Table:
        """`found` has each row's matches, one row's after another's."""
        offsets, matched = offsets_of(counts), counts > 0
        picks = pa.array(offsets[:-1], mask=~matched)
        self._count_unmatched(table, ~matched & mask_of(table[REASON].is_null()))
        for name, position in zip(sorted(self._matched), self._rows.values, strict=False):
            values = combined(found[position]).cast(arrow_type(self._rows.table.columns[name]))
            kept = self._spec.columns[name].kept
            table = table.append_column(
                name, cut_lists(offsets, values, matched, kept) if self._last else values.take(picks)
            )
        return table

    def _count_unmatched(self, table: pa.Table, unmatched: Mask) -> None:
        self.unmatched += int(unmatched.sum())
        if self.example is None and unmatched.any():
            [row] = table.select(list(dict.fromkeys(self._asked))).slice(int(unmatched.argmax()), 1).to_pylist()
            self.example = ", ".join(f"{name} {'null' if v is None else str(v)[:80]}" for name, v in row.items())
