"""A lookup's rows as its fragments hold them: keys, times, values, and what decides which rows count."""

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardline.columns.arrays import Mask, combined, mask_of, null_unless, value_bytes
from shardline.columns.expressions import Expressions
from shardline.columns.hashing import KEY_SEED, ORDER_SEED, Hashes, row_hashes
from shardline.columns.scalars import to_float, to_int, to_timestamp
from shardline.columns.schema import HASH, REASON, ROW, reject, traced_schema, with_column
from shardline.lookups.times import TYPED_MIDNIGHT, ZONELESS, StoredTimes, stored_times
from shardline.spec.settings import TableSpec
from shardline.store.records import Span

KEY = "__key"
"""Each key's name is this with its position."""
KEY_HASH = "__hash_of_keys"
TIME = "__time"
"""Microseconds since the epoch, and 0 where the lookup has no time."""
NANOS, FORM = "__nanos", "__form"
"""As `StoredTimes` has them."""
KNOWN = "__known"
WHOLE = "__whole"
"""A hash of all the cells that a row has in its file."""
WANTED = "__wanted"
"""A row that `where` leaves out still wins over others of its `key`."""
IDENTITY, RANK = "__identity", "__rank"
"""A hash of a row's `key`, which is null if a part of that is, and the first of the names of its `order_by`."""


def key_names(count: int) -> list[str]:
    return [f"{KEY}{index}" for index in range(count)]


def with_key_hash(keys: Iterable[pa.ChunkedArray], **others: object) -> pa.Table:
    """The keys of either side under the names that they share, with their hash and some other columns."""
    arrays = list(keys)
    names = key_names(len(arrays))
    table = pa.table(dict(zip(names, arrays, strict=True)) | others)
    return table.append_column(KEY_HASH, pa.array(row_hashes(table, names, KEY_SEED)))


def content_hashes(rows: pa.Table, table: TableSpec) -> Hashes:
    return row_hashes(rows, [*key_names(len(table.keys)), TIME, *table.values], ORDER_SEED)


def identities(rows: pa.Table, key: Collection[str]) -> pa.Array:
    return pa.array(row_hashes(rows, set(key), KEY_SEED), mask=~all_valid(rows, key))


def all_valid(rows: pa.Table, names: Iterable[str]) -> Mask:
    return np.logical_and.reduce([np.ones(len(rows), bool), *(mask_of(rows[name].is_valid()) for name in names)])


class RowFormat:
    """Takes one lookup's parsed rows to their stored form."""

    def __init__(self, table: TableSpec) -> None:
        self._table, self._condition = table, None
        if table.condition:
            columns = {name: table.columns[own] for name, own in table.named.items()} or table.columns
            alone = table.model_copy(update={"columns": columns, "where": table.condition})
            self._condition = Expressions(alone, f"lookups.{table.lookup}.where")

    @cached_property
    def schema(self) -> pa.Schema:
        empty = traced_schema(self._table.columns).empty_table()
        return self.stored(self.prepared(empty, empty)).schema

    def prepared(self, cells: pa.Table, parsed: pa.Table) -> pa.Table:
        """Adds what only the `cells` tell, and rejects the rows that `where` or `order_by` cannot judge."""
        table = self._table

        def moments(name: str) -> StoredTimes:
            given = cells[name] if name in cells.column_names else parsed[name]
            return stored_times(combined(given), combined(parsed[name]), table.columns[name], table)

        added: dict[str, Any] = {TIME: np.zeros(len(parsed), np.int64)}
        if table.times:
            added = dict(zip((TIME, NANOS, FORM), moments(table.times.column), strict=True))
        if table.known:
            written = moments(table.known)
            added[KNOWN] = np.where(all_valid(parsed, [table.known]), written.micros, added[TIME])
            added[FORM] |= written.form & ZONELESS
        if table.may_repeat_events:
            added[WHOLE] = combined(cells[WHOLE]) if WHOLE in cells.column_names else np.zeros(len(parsed), np.uint64)
        if table.key or table.condition:
            added[WANTED] = all_valid(parsed, table.keys)
        if self._condition:
            named = {name: parsed[own] for name, own in table.named.items()}
            judged, holds = self._condition.filter(pa.table(named | {REASON: parsed[REASON]}) if named else parsed)
            parsed, added[WANTED] = with_column(parsed, REASON, judged[REASON]), added[WANTED] & holds
        ranks: list[pa.Array] = []
        for name in table.order_by:
            values = combined(parsed[name])
            ranks += _untyped_ranks(values, table.untyped[name], table) if name in table.untyped else [values]
            if name in table.untyped:
                why = f"{name}: not a number or a time (to order by text, declare the column as a string)"
                parsed = reject(parsed, mask_of(values.is_valid()) & mask_of(ranks[-2].is_null()), why, values)
        if table.key:
            added |= {IDENTITY: identities(parsed, table.key)} | {f"{RANK}{at}": one for at, one in enumerate(ranks)}
        for name, values in added.items():
            parsed = parsed.append_column(name, pa.array(values))
        return parsed

    def usable(self, prepared: pa.Table) -> Mask:
        """The rows to store. One with a null key matches nothing, but under `key` it may win over one that does."""
        table = self._table
        needed = [*([table.times.column] if table.times else []), *([] if table.key else table.keys)]
        return mask_of(prepared[REASON].is_null()) & all_valid(prepared, needed)

    def stored(self, prepared: pa.Table, *, hashed: bool = True) -> pa.Table:
        table = self._table
        rows = with_key_hash((prepared[name] for name in table.keys), **{TIME: prepared[TIME], ROW: prepared[ROW]})
        extras = (
            name
            for name in prepared.column_names
            if name.startswith((NANOS, FORM, KNOWN, WHOLE, WANTED, IDENTITY, RANK))
        )
        for name in (*table.values, *extras):
            rows = rows.append_column(name, prepared[name])
        return rows.append_column(
            HASH, pa.array(content_hashes(rows, table) if hashed else np.zeros(len(rows), np.uint64))
        )


def span_of(batches: Iterable[pa.Table], table: TableSpec) -> Span:
    """Of one fragment."""
    times: list[int] = []
    checksum = size = 0
    some, all_ = 0, TYPED_MIDNIGHT if table.times else 0
    for rows in batches:
        times += pc.min_max(rows[TIME]).as_py().values()
        hashes, deciding = (
            rows[HASH].to_numpy(),
            [n for n in rows.column_names if n.startswith((KNOWN, WHOLE, WANTED, IDENTITY, RANK))],
        )
        if deciding:
            hashes = row_hashes(rows, [HASH, *deciding, *([ROW] if table.key else [])], ORDER_SEED)
        if table.times:
            forms, nanos = rows[FORM].to_numpy(), rows[NANOS].to_numpy().astype(np.uint64)
            some, all_ = some | int(np.bitwise_or.reduce(forms)), all_ & int(np.bitwise_and.reduce(forms))
            hashes = hashes + nanos * hashes
        checksum += int(hashes.sum())
        size += sum(value_bytes(combined(rows[name])) for name in (*key_names(len(table.keys)), *table.values))
    forms = {"zoneless": bool(some & ZONELESS), "midnights": bool(all_)}
    return Span(first=min(times), last=max(times), checksum=checksum % 2**64, bytes=size, **forms)


def _untyped_ranks(text: pa.Array, formats: list[str], table: TableSpec) -> list[pa.Array]:
    """As a number or a time, and then exactly, since a double cannot tell large ints apart."""
    numbers, options = to_float(text, table.source), table.source
    others = null_unless(numbers.is_null(), text)
    times = pc.coalesce(*(to_timestamp(others, some, table.zone.key) for some in (formats, [])))
    return [pc.coalesce(numbers, times.cast(pa.int64()).cast(pa.float64(), safe=False)), to_int(text, options)]
