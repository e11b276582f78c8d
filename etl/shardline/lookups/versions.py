"""The earlier rows of a lookup without a time, in DuckDB, and which version a row of ours gets.

Each earlier row says until when it held. A row of ours takes the first that outlasts it, or else the present one.
"""

from collections.abc import Collection, Iterator
from typing import get_args

import numpy as np
import pyarrow as pa

from shardline.columns.arrays import Mask, mask_of
from shardline.columns.kept_cells import kept_as, read_cells
from shardline.columns.parse import parse_table
from shardline.columns.schema import HASH
from shardline.formats.names import Change
from shardline.lookups.rows import UNTIL, LookupRows
from shardline.lookups.state import EVERYTHING, Superseded
from shardline.lookups.stored import KEY_HASH, WANTED, RowFormat, all_valid

ABSENT = "__absent"
"""Whether the key had no row, or none that `where` wants."""


class Versions:
    def __init__(self, rows: LookupRows) -> None:
        self._rows, self._table, self._format = rows, rows.table, RowFormat(rows.table)
        self._unread = list(rows.state.history)
        self._since = dict.fromkeys(self._table.values, EVERYTHING[0]) | dict.fromkeys(rows.state.newest, EVERYTHING[1])
        """For each column, the time from which its versions are known. Earlier rows get the first of those."""
        empty = self._marked(self._format.schema.empty_table(), 0, absent=False)
        self.name = rows.database.new_table(empty.schema)

    def load(self, after: int = EVERYTHING[0], changes: Collection[str] = get_args(Change)) -> None:
        """Adds the rows that held beyond a time."""
        wanted = [one for one in self._unread if one.until > after and one.change in changes]
        self._unread = [one for one in self._unread if not (one.until > after and one.change in changes)]
        self._rows.database.insert(self.name, (rows for one in wanted for rows in self._read(one)))

    def matches(self, ours: str, keys: list[str], reached: str) -> str:
        """The `position`, keys and values of each row of `ours` that has a match at its time, which is `moment`."""
        rows, since = self._rows, [self._since[name] for name in self._table.values]

        def equal(other: str) -> str:
            return " AND ".join(f"ours.{key} = {other}.{key}" for key in keys)

        columns = ", ".join(dict.fromkeys([*keys, *rows.keys, *rows.values]))
        present = f"SELECT DISTINCT ON ({', '.join(keys)}) {columns} FROM {reached}"
        joins = [f"LEFT JOIN ({present}) AS present ON {equal('present')}"]
        pasts = {
            time: f"past{at}" for at, time in enumerate(sorted(set(since) - {EVERYTHING[1]})) if rows.state.history
        }
        earlier = f"""
            FROM {self.name} SEMI JOIN {ours} USING ({", ".join(keys)})
            QUALIFY row_number() OVER (PARTITION BY {", ".join(keys)}, {UNTIL} ORDER BY {ABSENT}, {HASH}) = 1
        """
        for time, past in pasts.items():
            joins.append(
                f"ASOF LEFT JOIN ({earlier}) AS {past} ON {equal(past)} AND greatest(moment, {time}) < {past}.{UNTIL}"
            )

        def version(column: str, time: int) -> str:
            if (past := pasts.get(time)) is None:
                return f"present.{column}"
            return f"if({past}.{UNTIL} IS NULL, present.{column}, if({past}.{ABSENT}, NULL, {past}.{column}))"

        found = {key: f"coalesce({', '.join(version(key, time) for time in set(since))})" for key in rows.keys}
        found |= {value: version(value, time) for value, time in zip(rows.values, since, strict=True)}
        return f"""
            SELECT position, 0 AS number, {", ".join(f"{sql} AS {name}" for name, sql in found.items())}
            FROM {ours} AS ours {" ".join(joins)} WHERE {found[rows.keys[0]]} IS NOT NULL
        """

    def _read(self, superseded: Superseded) -> Iterator[pa.Table]:
        table, until = self._table, superseded.until
        with self._rows.database.store.local(superseded.drop.copy_path) as file:
            kept = kept_as(file, table.columns)
            for name in table.values if kept.keys() >= table.keys.keys() else ():
                if name not in kept and superseded.change != "returned":
                    self._since[name] = max(self._since[name], until)
            can_judge = kept.keys() >= set(table.named.values())
            for cells in read_cells(file, {name: table.columns[name] for name in kept}):
                parsed = parse_table(cells, table.columns, superseded.options, table.zone.key)
                # A cell that an edited type cannot read is null, since the row's next version would be a leak.
                prepared = self._format.prepared(cells, parsed)
                rows = self._format.stored(prepared.filter(all_valid(prepared, table.keys)))
                unwanted = ~mask_of(rows[WANTED]) if table.condition and can_judge else False
                yield self._marked(rows, until, absent=unwanted | (superseded.change == "returned"))

    def _marked(self, rows: pa.Table, until: int, *, absent: Mask | bool) -> pa.Table:
        values = dict(zip(self._rows.values, rows.select(self._table.values).columns, strict=True))
        marks = {UNTIL: np.full(len(rows), until, np.int64), ABSENT: np.zeros(len(rows), bool) | absent}
        return pa.table({name: rows[name] for name in (*self._rows.keys, KEY_HASH, HASH)} | values | marks)
