"""A partition's rows on their way to the suite: filtered, de-duplicated and checked for nulls."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardline.columns.arrays import Mask, combined, list_parts, mask_of, segment_sums
from shardline.columns.hashing import KEY_SEED, ORDER_SEED, row_hashes
from shardline.columns.schema import FILE, HASH, REASON, ROW, arrow_type, reject, traced_schema, with_column
from shardline.columns.spill import SpillBuffer
from shardline.ingest.quality.quarantine import Failure
from shardline.ingest.stage.context import BuildContext
from shardline.spec import Spec
from shardline.spec.column import NullRule
from shardline.spec.settings import BuildSettings

# Finds the rows that lose to another row of their key.

_BUCKET_ROWS = 1_000_000
_KEY = "__key"


def key_schema(spec: Spec) -> pa.Schema:
    fields = [(name, arrow_type(spec.columns[name])) for name in dict.fromkeys([*_sortable_key(spec), *spec.order_by])]
    return pa.schema([*fields, (_KEY, pa.uint64()), (HASH, pa.uint64()), (ROW, pa.int64())])


def _key_rows(spec: Spec, table: pa.Table, positions: NDArray[np.integer]) -> pa.Table:
    """What decides among the rows of one key. A row with a null in its key is like no other, as in SQL."""
    keys, hashes = row_hashes(table, set(spec.key), KEY_SEED), row_hashes(table, spec.columns, ORDER_SEED)
    schema = key_schema(spec)
    rows = pa.table([*table.select(schema.names[:-3]).columns, keys, hashes, positions], schema=schema)
    return rows.filter(np.logical_and.reduce([mask_of(table[name].is_valid()) for name in spec.key]))


def shifted(keys: pa.Table, start: int) -> pa.Table:
    """A slice's key rows, with positions in the whole partition."""
    return with_column(keys, ROW, pc.add(keys[ROW], start))


def _sortable_key(spec: Spec) -> list[str]:
    """Lists cannot be sorted, so only their hash stands for them."""
    return [name for name in dict.fromkeys(spec.key) if not spec.columns[name].is_list]


class Deduplicator:
    """Spills keys by their hash, so that only one bucket of them is in memory at a time."""

    def __init__(self, spec: Spec, expected_rows: int, file: Path, *, ordered: bool) -> None:
        self._spec = spec
        self._key = _sortable_key(spec)
        # A warehouse returns rows in no fixed order, so there the row's hash breaks ties.
        self._last_resort = ROW if ordered else HASH
        self._buckets = range(expected_rows // _BUCKET_ROWS + 1)
        self._buffer: SpillBuffer[int] = SpillBuffer(file, key_schema(spec), compressed=False)

    def add(self, rows: pa.Table) -> None:
        """Takes `_key_rows`."""
        codes = (rows[_KEY].to_numpy() % np.uint64(len(self._buckets))).astype(np.int64)
        self._buffer.scatter(rows, codes, self._buckets)

    def losers(self, count: int) -> tuple[Mask, int]:
        """Which of `count` positions lose, and how many of those differ from their winner."""
        self._buffer.close()
        lost, differing = np.zeros(count, bool), 0
        for bucket in self._buckets:
            rows = self._buffer.table(bucket)
            keys = combined(rows[_KEY]).to_numpy()
            ranked = np.sort(keys)
            repeated = ranked[1:][ranked[1:] == ranked[:-1]]
            if not len(repeated):
                continue
            rows = rows.filter(pc.is_in(rows[_KEY], pa.array(repeated)))
            order = dict.fromkeys([_KEY, *self._key, *self._spec.order_by, self._last_resort])
            rows = rows.sort_by([(name, "descending") for name in order])
            same = [mask_of(pc.equal(rows[name][1:], rows[name][:-1])) for name in (_KEY, *self._key)]
            loses = np.concatenate([[False], np.logical_and.reduce(same)])
            winner = np.maximum.accumulate(np.where(loses, 0, np.arange(len(rows))))
            hashes = rows[HASH].to_numpy()
            differing += int((hashes != hashes[winner]).sum())
            lost[rows[ROW].to_numpy()[loses]] = True
        return lost, differing


# A partition's rows on their way to the gate: filtered, de-duplicated and checked for nulls.

_LIVE, _UNPARSED, _FILTERED, _DUPLICATE, _FIRST_REASON = range(5)


Reason = tuple[str, str]
"""Why rows go to quarantine, and the column whose value is shown."""


class Candidates:
    """The rows stay in source order, on disk if they are many. Memory holds two bytes a row: its fate."""

    def __init__(
        self,
        settings: BuildSettings,
        tables: Callable[[Sequence[str] | None], Iterator[pa.Table]],
        fates: NDArray[np.uint16],
        reasons: list[Reason] | None = None,
    ) -> None:
        """`tables` reads some columns of the rows, or all. A fate from `_FIRST_REASON` on stands for a reason."""
        self._spec, self._tables = settings.spec, tables
        self.fates = fates
        self.reasons = list(reasons or _own_reasons(settings).values())

    @property
    def read(self) -> int:
        return len(self.fates)

    @property
    def live(self) -> int:
        return int((self.fates == _LIVE).sum())

    @property
    def filtered(self) -> int:
        return int((self.fates == _FILTERED).sum())

    @property
    def duplicate(self) -> int:
        return int((self.fates == _DUPLICATE).sum())

    def columns(self, names: Sequence[str]) -> pa.Table:
        """Some columns of the live rows, whole."""
        tables = [table.filter(fate == _LIVE) for table, fate in self._with_fates(names)]
        return pa.concat_tables(tables) if tables else _schema(self._spec).empty_table().select(names)

    def drop_duplicates(self, lost: Mask) -> None:
        self.fates[lost] = _DUPLICATE

    def drop_live_duplicates(self, lost: Mask) -> None:
        """The mask covers the live rows."""
        self.fates[np.flatnonzero(self.fates == _LIVE)[lost]] = _DUPLICATE

    def quarantine(self, failures: Iterable[Failure]) -> None:
        """Rejects rows. Each mask covers the rows that were live before this call, and a row keeps its first reason."""
        live = self.fates == _LIVE
        fate = self.fates[live]
        for reason, failed, column in failures:
            fate[failed & (fate == _LIVE)] = self._code((reason, column))
        self.fates[live] = fate

    def outcome(self) -> Iterator[pa.Table]:
        """The live rows, and the quarantined ones with their reasons."""
        for table, fate in self._with_fates(None):
            for code in np.unique(fate[fate >= _FIRST_REASON]):
                reason, column = self.reasons[code - _FIRST_REASON]
                table = reject(table, fate == code, reason, combined(table[column]))
            kept = (fate != _FILTERED) & (fate != _DUPLICATE)
            yield table if kept.all() else table.filter(kept)

    def _with_fates(self, names: Sequence[str] | None) -> Iterator[tuple[pa.Table, np.ndarray]]:
        start = 0
        for table in self._tables(names):
            yield table, self.fates[start : start + len(table)]
            start += len(table)

    def _code(self, reason: Reason) -> int:
        if reason not in self.reasons:
            self.reasons.append(reason)
        return _FIRST_REASON + self.reasons.index(reason)


class PassingCandidates(Candidates):
    """Rows of which none depends on another, so that they need not be kept. Their `outcome` can be read once."""

    def __init__(self, tables: Iterable[pa.Table], context: BuildContext) -> None:
        super().__init__(context.settings, lambda _: iter(()), np.zeros(0, np.uint16))
        self._judged = _judged(tables, context, None)

    def _with_fates(self, names: Sequence[str] | None) -> Iterator[tuple[pa.Table, np.ndarray]]:
        fates = [self.fates]
        for table, fate in self._judged:
            fates.append(fate)
            yield table, fate
        self.fates = np.concatenate(fates)


def gather_candidates(
    tables: Iterable[pa.Table], context: BuildContext, folder: Path, add_keys: Callable[[pa.Table], None] | None
) -> tuple[Candidates, SpillBuffer[int]]:
    """Returns the rows, and the buffer that holds them."""
    buffer: SpillBuffer[int] = SpillBuffer(folder / "candidates", _schema(context.spec), compressed=False)
    fates = [np.zeros(0, np.uint16)]
    for table, fate in _judged(tables, context, add_keys):
        fates.append(fate)
        buffer.add(0, table)
    buffer.close()
    return Candidates(context.settings, partial(buffer.read, 0), np.concatenate(fates)), buffer


def _judged(
    tables: Iterable[pa.Table], context: BuildContext, add_keys: Callable[[pa.Table], None] | None
) -> Iterator[tuple[pa.Table, NDArray[np.uint16]]]:
    """Gives each row the fate that it has by itself."""
    settings, spec, read = context.settings, context.spec, 0
    codes = {key: _FIRST_REASON + index for index, key in enumerate(_own_reasons(settings))}
    schema = _schema(spec)
    for table in tables:
        table, wanted = context.expressions.filter(table)
        sound = mask_of(table[REASON].is_null())
        fate = np.where(sound, np.where(wanted, _LIVE, _FILTERED), _UNPARSED).astype(np.uint16)
        if add_keys:
            # A key's newest version wins, even if `where` or a null rule then removes it.
            add_keys(_key_rows(spec, table.filter(sound), read + np.flatnonzero(sound)))
        # Dropping comes first, since an unwanted row is no fault of the data.
        for name, rule in sorted(settings.nulls.items(), key=lambda item: item[1] != "drop"):
            fate[null_rows(table[name], rule) & (fate == _LIVE)] = _FILTERED if rule == "drop" else codes[name, "null"]
        for name in settings.weights:
            fate[mask_of(pc.less(table[name], 0)) & (fate == _LIVE)] = codes[name, "negative"]
        read += len(table)
        yield table.select(schema.names).cast(schema), fate


def _schema(spec: Spec) -> pa.Schema:
    return traced_schema(spec.columns).append(pa.field(FILE, pa.int32()))


def _own_reasons(settings: BuildSettings) -> dict[tuple[str, str], Reason]:
    """The reasons that need no suite, by column and fault. Every slice of a partition numbers them alike."""
    reasons = {}
    for name, column in settings.spec.columns.items():
        if settings.nulls.get(name, "drop") != "drop":
            cause = f"null, or no match in {column.lookup}" if column.lookup else "null"
            reasons[name, "null"] = f"{name}: {cause} (set `fill` or `on_null` to keep or drop such rows)", name
        if name in settings.weights:
            reasons[name, "negative"] = f"{name}: a weight cannot be negative", name
    return reasons


def null_rows(values: pa.ChunkedArray, rule: NullRule) -> Mask:
    """The rows that a column's rule applies to."""
    null = mask_of(values.is_null())
    if not pa.types.is_list(values.type):
        return null
    offsets, elements = list_parts(combined(values))
    holes = np.zeros(len(null), bool)
    if elements.null_count:
        holes = segment_sums(mask_of(elements.is_null()).view(np.uint8), offsets) > 0
    return holes if rule == "quarantine_elements" else null | holes
