"""The rows of one lookup that count, in DuckDB, and the conflicts among them."""

from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardline.columns.schema import FILE, HASH, ROW, TIMESTAMP
from shardline.columns.spill import read_stored
from shardline.formats.names import engine_part, natural_order
from shardline.lookups.database import LookupDatabase
from shardline.lookups.own import OWN_IDENTITY, OWN_RANK
from shardline.lookups.state import EVERYTHING, LookupState, Reach, overlaps, times_of
from shardline.lookups.stored import (
    FORM,
    IDENTITY,
    KEY_HASH,
    KNOWN,
    NANOS,
    RANK,
    TIME,
    WANTED,
    WHOLE,
    RowFormat,
    key_names,
)
from shardline.lookups.times import DAYS_END
from shardline.spec.settings import TableSpec
from shardline.store.records import Drop, Finding

UNTIL = "__until"
"""When another version of a row takes its place."""
PLACE, DELIVERY = "__place", "__delivery"
"""The place of a row's drop in the natural order of names, and a number that the parts of one job share."""

_FEWEST_ROWS = 10

FragmentReader = Callable[[Drop, list[str]], Iterator[pa.Table]]


@dataclass(frozen=True)
class Conflict:
    """Two rows with one key, and time, and different values. The second is the later by drop and row."""

    key: str
    first: Drop
    first_row: int
    second: Drop
    second_row: int

    def finding(self, table: TableSpec) -> Finding:
        """In words that follow the name of the second row's drop."""
        if self.first.name == self.second.name:
            rows, cure = f"rows {self.first_row} and {self.second_row}", "Correct or remove one"
        else:
            rows = f"row {self.second_row}, and row {self.first_row} of {self.first.label},"
            cure = "Correct one, or `forget` the file that is out of date"
        other = "To take the later of them, give the lookup `key` and `order_by`. " + (
            "A correction needs `known`, and a history can keep both, with `ties: keep`."
            if table.times
            else "Rows that change with time need `as_of`, and events that follow ours need `after`."
        )
        return Finding.of(
            "conflict", f"{rows} have the same key ({self.key}) and different values.", f"{cure}. {other}"
        )


class LostRows(NamedTuple):
    rows: int
    outdated: bool
    """Whether they look like the early rows of a window that moves on, or like rows that were updated in place."""


class LookupRows:
    """The windows that have been asked for, after `key` and `where`. In SQL, values go by position, as v0 and v1."""

    def __init__(
        self,
        database: LookupDatabase,
        state: LookupState,
        reader: FragmentReader | None = None,
        schema: pa.Schema | None = None,
        *,
        keeps_unwanted: bool = False,
    ) -> None:
        """Without a `reader`, which gives rows of this `schema`, it reads the drops' fragments."""
        self.database, self.state, self.table = database, state, state.table
        self.keys = key_names(len(self.table.keys))
        self.values = [f"v{index}" for index in range(len(self.table.values))]
        self._reader = reader or (lambda drop, names: read_stored(database.store, drop.batches_of(names)))
        self._keeps_unwanted = keeps_unwanted
        self._loaded: set[str] = set()
        self._bytes = self._rows = 0
        self._holders: dict[str, list[int]] = {}
        for index, drop in enumerate(state.drops):
            for name in drop.spans:
                self._holders.setdefault(name, []).append(index)
        names = sorted({drop.name for drop in state.drops}, key=natural_order)
        self._places = {name: place for place, name in enumerate(names)}
        self._jobs: dict[str, int] = {}
        self._schema = self._marked((schema or RowFormat(self.table).schema).empty_table(), None).schema
        self.name = database.new_table(
            self._schema.append(pa.field(UNTIL, pa.int64())) if self.table.known else self._schema
        )
        self.columns = self._schema.names

    @property
    def row_bytes(self) -> int:
        return self._bytes // max(self._rows, 1) + 1

    def load(self, reach: Reach = EVERYTHING) -> None:
        spans = (pair for drop in self.state.drops for pair in drop.spans.items())
        self.load_windows({name for name, span in spans if overlaps(span, reach)})

    def load_windows(self, windows: Set[str]) -> None:
        missing = sorted(windows - self._loaded)
        self._loaded.update(missing)
        if (selection := self._selection) is None:
            self.database.insert(self.name, self._read(missing))
            return
        for window in missing:
            arrived = self.database.new_table(self._schema)
            self.database.insert(arrived, self._read([window]))
            self.database.query(f"INSERT INTO {self.name} BY NAME {selection.format(arrived)}; DROP TABLE {arrived}")

    def conflicts(self, relation: str) -> list[Conflict]:
        """The first conflict of each drop with itself, or with one before it, among some rows."""
        group = ", ".join([*self.keys, *(name for name in (TIME, NANOS, KNOWN) if name in self.columns)])
        clashing = f"SELECT {group} FROM {relation} GROUP BY ALL HAVING min({HASH}) <> max({HASH})"
        if self.table.keeps_ties or not len(self.database.query(f"{clashing} LIMIT 1")):
            return []
        found = self.database.query(f"""
            FROM (
                SELECT {group}, {FILE}, {ROW}, {HASH} <> first({HASH}) OVER same AS differs,
                    first({FILE}) OVER same AS first_file, first({ROW}) OVER same AS first_row
                FROM {relation} SEMI JOIN ({clashing}) USING ({group})
                WINDOW same AS (PARTITION BY {group} ORDER BY {FILE}, {ROW})
            )
            WHERE differs QUALIFY row_number() OVER (PARTITION BY {FILE} ORDER BY {ROW}) = 1 ORDER BY {FILE}
        """)
        drops = self.state.drops
        return [
            Conflict(self._key(row), drops[row["first_file"]], row["first_row"], drops[row[FILE]], row[ROW])
            for row in found.to_pylist()
        ]

    def corrections(self) -> dict[str, int]:
        """The drops that seem to correct rows which would then count twice, each with the number of those.

        Such a row has the key and time of one that was written at another time. Or it has those of a row in another
        file, where that is true of a tenth of its file's late rows, though rows hardly ever tie within a file. A late
        row is no newer than the newest of the other files, and repeats none of theirs.
        """
        group, drops = f"{KEY_HASH}, {TIME}, {NANOS}", self.state.drops
        if not self.table.doubts_ties:
            return {}
        if self.table.known:
            later = f"FROM {self.name} QUALIFY {KNOWN} > min({KNOWN}) OVER (PARTITION BY {group})"
            found = self.database.query(f"SELECT {FILE}, count(*) AS rows FROM ({later}) GROUP BY ALL")
        elif self.table.may_repeat_events and len(self._jobs) > 2:  # besides that of no drop
            found = self.database.query(f"""
                WITH others AS (
                    SELECT {DELIVERY}, max(max({TIME})) OVER (
                        ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING EXCLUDE CURRENT ROW
                    ) AS newest
                    FROM {self.name} GROUP BY {DELIVERY}
                )
                SELECT {FILE}, count(*) FILTER (is_shared AND NOT is_repeated) AS rows
                FROM (
                    SELECT {FILE}, {TIME} <= newest AS is_late,
                        count(*) OVER (PARTITION BY {group}, {DELIVERY}) = 1 AS is_alone,
                        min({DELIVERY}) OVER same < max({DELIVERY}) OVER same AS is_shared,
                        min({DELIVERY}) OVER equal < max({DELIVERY}) OVER equal AS is_repeated
                    FROM {self.name} JOIN others USING ({DELIVERY})
                    WINDOW same AS (PARTITION BY {group}), equal AS (PARTITION BY {group}, {HASH}, {WHOLE})
                )
                GROUP BY {FILE}
                QUALIFY 10 * rows > count(*) FILTER (is_late AND NOT is_repeated)
                    AND sum(count(*)) OVER () >= {_FEWEST_ROWS}
                    AND 10 * sum(count(*) FILTER (NOT is_alone)) OVER () < sum(count(*)) OVER ()
            """)
        else:
            return {}
        return {drops[row[FILE]].name: row["rows"] for row in found.to_pylist()}

    def lost_from(self, old: Drop) -> LostRows:
        """The rows of a file's earlier version whose key and time the lookup no longer has."""
        earlier = LookupRows(self.database, replace(self.state, drops=[old]))
        earlier.load()
        self.load_windows(
            {*old.spans, *(name for drop in self.state.drops if drop.name == old.name for name in drop.spans)}
        )
        first = times_of(drop for drop in self.state.drops if drop.name == old.name)[0]
        [found] = self.database.query(f"""
            SELECT count(*) AS rows, count(*) FILTER ({TIME} < {first}) AS early,
                count(*) FILTER (since > {times_of([old])[1]}) AS updated
            FROM {earlier.name} ANTI JOIN {self.name} USING ({KEY_HASH}, {TIME})
            LEFT JOIN (SELECT {KEY_HASH}, min({TIME}) AS since FROM {self.name} GROUP BY ALL) USING ({KEY_HASH})
        """).to_pylist()
        self.database.query(f"DROP TABLE {earlier.name}")
        # One early row may have been withdrawn.
        return LostRows(found["rows"], found["early"] > 1 or found["early"] == old.rows or found["updated"] > 0)

    @cached_property
    def _selection(self) -> str | None:
        """The rows that count, of one window's in the table `{}`. None stands for all."""
        selection, known = "FROM {}", [KNOWN] if self.table.known else []
        # A warehouse returns rows in no fixed order, so there the row's hash breaks ties.
        last_resort = [PLACE, ROW] if self.state.ordered else [HASH]
        for identity, rank, versions in ((OWN_IDENTITY, OWN_RANK, []), (IDENTITY, RANK, known)):
            if identity in self.columns:
                ranks = [name for name in self.columns if name.startswith(rank)]
                order = ", ".join(f"{name} DESC NULLS LAST" for name in (*ranks, *last_resort))
                wins = f"row_number() OVER (PARTITION BY {', '.join([identity, *versions])} ORDER BY {order}) = 1"
                selection = f"FROM ({selection}) QUALIFY {identity} IS NULL OR {wins}"
        if known:
            event = IDENTITY if self.table.key else ", ".join([*self.keys, TIME, NANOS])
            is_corrected = f"{IDENTITY} IS NOT NULL" if self.table.key else str(not self.table.keeps_ties)
            following = f"lead({KNOWN}) OVER (PARTITION BY {event} ORDER BY {KNOWN})"
            selection = f"SELECT *, CASE WHEN {is_corrected} THEN {following} END AS {UNTIL} FROM ({selection})"
        if WANTED in self.columns and not self._keeps_unwanted:
            selection = f"FROM ({selection}) WHERE {WANTED}"
        return None if selection == "FROM {}" else selection

    def _key(self, row: dict[str, object]) -> str:
        """A row's key and time in words."""
        table = self.table
        pairs = [(name, row[key]) for name, key in zip(table.keys, self.keys, strict=True)]
        if table.times:
            moment = pa.scalar(row[TIME], TIMESTAMP).as_py()
            day = (moment.astimezone(table.zone) - timedelta(1)).date()
            pairs.append((table.times.column, day if row[NANOS] == DAYS_END else moment))
        shown = ((table.columns[name].from_[0], repr(v) if isinstance(v, str | bytes) else str(v)) for name, v in pairs)
        return ", ".join(f"{name} {text[:80]}" for name, text in shown)

    def _read(self, windows: list[str]) -> Iterator[pa.Table]:
        wanted: dict[int, list[str]] = {}
        for window in windows:
            for index in self._holders.get(window, ()):
                wanted.setdefault(index, []).append(window)
        for index, names in wanted.items():
            for rows in self._reader(self.state.drops[index], names):
                self._bytes += sum(rows[name].nbytes for name in self.table.values)
                self._rows += len(rows)
                yield self._marked(rows, index)

    def _marked(self, rows: pa.Table, index: int | None) -> pa.Table:
        name = "" if index is None else self.state.drops[index].name
        job = part[1] if (part := engine_part(name)) else name
        marks = {FILE: index or 0}
        if self.table.key or OWN_IDENTITY in rows.column_names:
            marks[PLACE] = self._places.get(name, 0)
        if self.table.may_repeat_events:
            marks[DELIVERY] = self._jobs.setdefault(job, len(self._jobs))
        rows = rows.select([column for column in rows.column_names if column != FORM])
        for column, mark in marks.items():
            rows = rows.append_column(column, pa.array(np.full(len(rows), mark, np.int32)))
        return rows.rename_columns(dict(zip(self.table.values, self.values, strict=True)))
