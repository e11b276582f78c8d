"""Joins one lookup to the rows of one partition. No row is added or dropped, and their order stays."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardline.columns.arrays import Mask, combined, cut_lists, mask_of, offsets_of
from shardline.columns.scalars import micros_before
from shardline.columns.schema import FILE, HASH, REASON, ROW, arrow_type, traced_schema
from shardline.columns.spill import BATCH_ROWS, SpillBuffer, coalesced
from shardline.lookups.answers import AnswerWriter
from shardline.lookups.database import KEY_HASH, TIME, Conflict, LookupRows, with_key_hash
from shardline.lookups.state import EVERYTHING, NOTHING, LookupState, overlaps
from shardline.spec import Spec
from shardline.spec.lookup import AsOf

# The SQL of a join. `ours` has each asking row's position, its keys, and the earliest and latest time that it sees.


def _reached_rows(rows: LookupRows, ours: str) -> str:
    """The lookup's rows with our keys, between two times that are bound. Those that are the same in all count once."""
    wanted = f"SEMI JOIN {ours} USING ({', '.join(rows.keys)})" if rows.keys else ""
    return f"""
        SELECT {", ".join([*rows.keys, TIME, HASH, *rows.values])}, min({FILE}) AS {FILE}, min({ROW}) AS {ROW}
        FROM {rows.name} {wanted} WHERE {TIME} BETWEEN ? AND ? GROUP BY ALL
    """


def _matches(rows: LookupRows, as_of: AsOf | None, ours: str, reached: str) -> str:
    """Each match's `position`, `number` and values. The number orders a history, and is a plain match's row hash."""
    values, equal = ", ".join(rows.values), [f"ours.{key} = theirs.{key}" for key in rows.keys]
    if as_of is None:
        return f"""
            SELECT position, {HASH} AS number, {values}
            FROM {ours} AS ours JOIN {reached} AS theirs ON {" AND ".join(equal)}
        """
    known = " AND ".join([*equal, f"latest >= {TIME}"])
    if as_of.last is None:
        return f"""
            SELECT position, 0 AS number, {values}
            FROM {ours} AS ours ASOF JOIN {reached} AS theirs ON {known} WHERE {TIME} >= earliest
        """
    # With the lookup's rows numbered by key and time, a history is a range of numbers that ends at the match.
    moment = ", ".join([*rows.keys, TIME])
    same_key = f"PARTITION BY {', '.join(rows.keys)}" if rows.keys else ""
    return f"""
        WITH numbered AS MATERIALIZED (
            SELECT {moment}, {values}, row_number() OVER (ORDER BY {moment}, {values}) AS number FROM {reached}
        ),
        moments AS (
            SELECT {moment}, max(number) AS newest, min(min(number)) OVER ({same_key}) AS oldest
            FROM numbered GROUP BY {moment}
        ),
        histories AS (
            SELECT position, earliest,
                unnest(generate_series(greatest(oldest, newest - {as_of.last - 1}), newest)) AS number
            FROM {ours} AS ours ASOF JOIN moments AS theirs ON {known}
        )
        SELECT position, number, {values} FROM histories JOIN numbered USING (number) WHERE {TIME} >= earliest
    """


_RESULT_BYTES = 64 * 2**20
FEW_KEYS = 50


class LookupJoin:
    """Only the keys and times go to DuckDB, in one join. The rows wait on disk, and then get their matches in turn."""

    def __init__(self, spec: Spec, rows: LookupRows, state: LookupState, folder: Path) -> None:
        self.name = rows.table.lookup
        self._spec, self._rows, self._state, self._file = spec, rows, state, folder / rows.name
        self._as_of, self._last = spec.lookups[self.name].as_of, spec.lookups[self.name].last
        self._asked = [*rows.table.keys.values(), *filter(None, [spec.time_of(self.name)])]
        self._ours, self._found = f"{rows.name}_ours", f"{rows.name}_found"
        self.reach = NOTHING if self._as_of else EVERYTHING
        self.answers = None if self._as_of else AnswerWriter(self._file.with_suffix(".answers"))
        self.unmatched = 0
        self.keys: set[int] = set()
        self.conflict: Conflict | None = None
        """An extract refuses such rows, but two that overlap can each let one in."""
        self.example: str | None = None
        """The key of a row that found no match."""

    def apply(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        tables = iter(tables)
        if (first := next(tables, None)) is None:
            return
        present = {name: column for name, column in self._spec.columns.items() if name in first.column_names}
        schema = traced_schema(present).append(pa.field(FILE, pa.int32()))
        waiting: SpillBuffer[None] = SpillBuffer(
            self._file, schema.append(pa.field(KEY_HASH, pa.uint64())), compressed=False
        )
        uniform = (table.select(schema.names).cast(schema) for table in chain([first], tables))
        for table in coalesced(uniform, BATCH_ROWS):
            waiting.add(None, table.append_column(KEY_HASH, self._ask(table, waiting.rows.get(None, 0))))
        waiting.close()
        if not waiting.rows:
            return
        self._match()
        position, step = 0, min(_RESULT_BYTES // (self._rows.row_bytes * (self._last or 1)) + 1, BATCH_ROWS)
        for table in waiting.read(None):
            for start in range(0, len(table), step):
                yield self._answered(table.slice(start, step), position + start)
            position += len(table)
        self._rows.database.query(f"DROP TABLE {self._found}")

    def _ask(self, table: pa.Table, position: int) -> pa.Array:
        """Gives DuckDB the rows that can match. Returns the hashes of their keys, with nulls for the other rows."""
        asks = np.logical_and.reduce(
            [mask_of(table[REASON].is_null()), *(mask_of(table[n].is_valid()) for n in self._asked)]
        )
        columns = {"position": np.arange(position, position + len(table))}
        if self._as_of:
            times, zone, delay = combined(table[self._asked[-1]]), self._spec.zone.key, self._as_of.delay_micros
            within, latest = self._as_of.within_micros, micros_before(times, delay, zone)
            earliest = (
                np.full(len(table), EVERYTHING[0]) if within is None else micros_before(times, delay + within, zone)
            )
            columns |= {"earliest": earliest, "latest": latest}
            first, last = self.reach
            self.reach = int(earliest[asks].min(initial=first)), int(latest[asks].max(initial=last))
        ours = with_key_hash((table[name] for name in self._rows.table.keys.values()), **columns)
        database, hashes = self._rows.database, ours[KEY_HASH].to_numpy()
        with database.holding("fresh", ours.drop_columns(KEY_HASH).filter(asks)):
            verb = f"INSERT INTO {self._ours}" if position else f"CREATE OR REPLACE TABLE {self._ours} AS"
            database.query(f"{verb} FROM fresh")
        if self._as_of and len(self.keys) < FEW_KEYS:
            self.keys.update(np.unique(hashes[asks])[:FEW_KEYS].tolist())
        return pa.array(hashes, mask=~asks)

    def _match(self) -> None:
        rows, reach, query = self._rows, self.reach, self._rows.database.query
        rows.load(
            (drop, [name for name, span in drop.spans.items() if overlaps(span, reach)]) for drop in self._state.drops
        )
        query(f"CREATE OR REPLACE TABLE reached AS {_reached_rows(rows, self._ours)}", *reach)
        self.conflict = next(iter(rows.conflicts("reached")), None)
        matches = _matches(rows, self._as_of, self._ours, "reached")
        query(f"""
            CREATE OR REPLACE TABLE {self._found} AS {matches} ORDER BY position;
            DROP TABLE reached; DROP TABLE {self._ours}
        """)

    def _answered(self, table: pa.Table, first: int) -> pa.Table:
        """The rows from position `first` on, with the lookup's columns."""
        selection = f"FROM {self._found} WHERE position >= ? AND position < ? ORDER BY position, number"
        found = self._rows.database.query(selection, first, first + len(table))
        counts = np.bincount(found["position"].to_numpy() - first, minlength=len(table))
        offsets, matched = offsets_of(counts), counts > 0
        picks = pa.array(offsets[:-1], mask=~matched)
        self._count_unmatched(table, ~matched & mask_of(table[REASON].is_null()))
        if self.answers:
            asks = combined(table[KEY_HASH].is_valid())
            self.answers.add(table[KEY_HASH].filter(asks), found["number"].take(picks.filter(asks)))
        for name, position in zip(self._rows.table.values, self._rows.values, strict=True):
            values = combined(found[position]).cast(arrow_type(self._rows.table.columns[name]))
            kept = self._spec.columns[name].kept
            table = table.append_column(
                name, cut_lists(offsets, values, matched, kept) if self._last else values.take(picks)
            )
        return table.drop_columns(KEY_HASH)

    def _count_unmatched(self, table: pa.Table, unmatched: Mask) -> None:
        self.unmatched += int(unmatched.sum())
        if self.example is None and unmatched.any():
            [row] = table.select(list(dict.fromkeys(self._asked))).slice(int(unmatched.argmax()), 1).to_pylist()
            self.example = ", ".join(f"{name} {'null' if v is None else str(v)[:80]}" for name, v in row.items())
