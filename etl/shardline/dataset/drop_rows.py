"""Compares two drops by their rows, which it reads from the fragments. Few drops are ever asked about."""

from collections.abc import Iterator
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardline.columns.arrays import combined
from shardline.columns.expressions import Expressions
from shardline.columns.hashing import ORDER_SEED, Hashes, row_hashes
from shardline.columns.scalars import to_timestamp
from shardline.columns.spill import read_stored
from shardline.dataset.runs import RunContext
from shardline.formats.values import TIMES
from shardline.store.records import Drop

_FEWEST_ROWS = 10
_EARLY_SHARES = (0.02, 0.2, 0.5)
_TENTH = 0.1


class DropRows:
    def __init__(self, context: RunContext) -> None:
        self._context, self._table = context, context.table_spec
        self._times = lru_cache(4)(self._read_times)
        self._drops: dict[str, Drop] = {}

    def share_time(self, one: Drop, other: Drop) -> bool | None:
        """None if either has no times. Exports that include both their ends, and so meet in one instant, share none."""
        first, second = self.times(one), self.times(other)
        if not (len(first) and len(second)):
            return None
        start, end = max(first[0], second[0]), min(first[-1], second[-1])
        return bool(start < end or (start == end and (first[0] == first[-1] or second[0] == second[-1])))

    def has_moved_on(self, old: Drop, new: Drop) -> bool:
        """Whether a file's new version is of another time: it shares none, or ends later and lacks the early rows."""
        first = min(old.fragments, default="")
        kept = new.fragments[first].rows >= old.fragments[first].rows if first in new.fragments else False
        if (kept and len(old.fragments.keys() & new.fragments.keys()) > 1) or (
            shared := self.share_time(old, new)
        ) is None:
            return False
        before, after = self.times(old), self.times(new)
        ends = before[(len(before) * np.array(_EARLY_SHARES)).astype(int)]
        had, has = (times.searchsorted(ends, side="right") for times in (before, after))
        return not shared or bool(after[-1] > before[-1] and ((had >= _FEWEST_ROWS) & (has <= _TENTH * had)).any())

    def have_same_times(self, one: Drop, other: Drop) -> bool:
        if one.rows != other.rows or len(times := self.times(one)) < 2:
            return False
        return times[0] < times[-1] and np.array_equal(times, self.times(other))

    def have_same_records(self, one: Drop, other: Drop) -> bool:
        """Whether they have the same times, and the same values in a column that tells rows apart, such as an id."""
        if one.rows != other.rows or one.rows < _FEWEST_ROWS or not np.array_equal(self.times(one), self.times(other)):
            return False
        for name in (name for name, column in self._table.read_columns.items() if column.type not in TIMES):
            values = np.unique(self._hashes(one, [name]))
            if len(values) >= (1 - _TENTH) * one.rows and np.array_equal(
                values, np.unique(self._hashes(other, [name]))
            ):
                return True
        return False

    def has_only_gained_a_few(self, old: Drop, new: Drop) -> bool:
        if old.settings != new.settings or not old.rows <= new.rows <= old.rows + max(_TENTH * old.rows, 1):
            return False
        names = list(self._table.read_columns)
        return bool(np.isin(self._hashes(old, names), self._hashes(new, names)).all())

    def times(self, drop: Drop) -> NDArray[np.int64]:
        """Ascending, in microseconds. There are none if it was cut under a spec whose time it lacks."""
        self._drops[drop.id] = drop
        return self._times(drop.id)

    def _read_times(self, drop_id: str) -> NDArray[np.int64]:
        drop, table, found = self._drops[drop_id], self._table, [np.zeros(0, np.int64)]
        if table.times is None:
            return found[0]
        name = table.times.column
        is_derived = table.columns[name].expr and drop.settings == self._context.source.settings(drop.name)
        for rows in self._rows(drop):
            rows = self._expressions.derive(rows) if is_derived else rows
            if name in rows.column_names and pa.types.is_temporal(rows[name].type):
                times = to_timestamp(combined(rows[name]), [], table.zone.key).drop_null()
                found.append(times.cast(pa.int64()).to_numpy())
        return np.sort(np.concatenate(found))

    def _hashes(self, drop: Drop, names: list[str]) -> Hashes:
        return np.concatenate(
            [np.zeros(0, np.uint64), *(row_hashes(rows, names, ORDER_SEED) for rows in self._rows(drop, names))]
        )

    def _rows(self, drop: Drop, names: list[str] | None = None) -> Iterator[pa.Table]:
        return read_stored(self._context.store, drop.batches_of(drop.fragments), names)

    @cached_property
    def _expressions(self) -> Expressions:
        return Expressions(self._table)
