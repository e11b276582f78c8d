"""A DuckDB database for lookups' rows. It spills to disk, so its memory is bounded however large they are."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property

import duckdb
import numpy as np
import pyarrow as pa

from shardline.columns.expression_syntax import open_engine
from shardline.columns.hashing import KEY_SEED, ORDER_SEED, row_hashes
from shardline.columns.schema import FILE, HASH, ROW, TIMESTAMP, arrow_type, with_drop
from shardline.columns.spill import coalesced, read_stored
from shardline.errors import DataError, RetryableError
from shardline.spec.settings import TableSpec
from shardline.store import Store
from shardline.store.records import Drop, Finding

# The columns of a lookup's fragments: its keys, its time, two hashes, and its values under their names in the spec.

KEY = "__key"
"""Each key's name is this with its position."""
KEY_HASH = "__hash_of_keys"
TIME = "__time"
"""Microseconds since the epoch, and 0 where the lookup has no time."""


def key_names(count: int) -> list[str]:
    return [f"{KEY}{index}" for index in range(count)]


def with_key_hash(keys: Iterable[pa.ChunkedArray], **others: object) -> pa.Table:
    """The keys of either side under the names that they share, with their hash and some other columns."""
    arrays = list(keys)
    names = key_names(len(arrays))
    table = pa.table(dict(zip(names, arrays, strict=True)) | others)
    return table.append_column(KEY_HASH, pa.array(row_hashes(table, names, KEY_SEED)))


def as_stored(parsed: pa.Table, table: TableSpec) -> pa.Table:
    times = parsed[table.times.column].cast(pa.int64()) if table.times else np.zeros(len(parsed), np.int64)
    rows = with_key_hash((parsed[name] for name in table.keys), **{TIME: times, ROW: parsed[ROW]})
    for name in table.values:
        rows = rows.append_column(name, parsed[name])
    hashes = row_hashes(rows, [*key_names(len(table.keys)), TIME, *table.values], ORDER_SEED)
    return rows.append_column(HASH, pa.array(hashes))


def stored_schema(table: TableSpec) -> pa.Schema:
    keys = zip(key_names(len(table.keys)), (arrow_type(table.columns[name]) for name in table.keys), strict=True)
    values = ((name, arrow_type(table.columns[name])) for name in table.values)
    traces = [(TIME, pa.int64()), (ROW, pa.int64()), (KEY_HASH, pa.uint64())]
    return pa.schema([*keys, *traces, *values, (HASH, pa.uint64())])


MEMORY = "1GB"
_LOADED_AT_ONCE = 2**20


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
        other = (
            "A history can keep both, with `ties: keep`." if table.times else "Rows that change with time need `as_of`."
        )
        return Finding.of(
            "conflict", f"{rows} have the same key ({self.key}) and different values.", f"{cure}. {other}"
        )


class LookupDatabase:
    """It starts when it is first used. The partitions of a run share it, so that no fragment is read twice."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._open = ExitStack()
        self._tables: dict[str, LookupRows] = {}

    @cached_property
    def engine(self) -> duckdb.DuckDBPyConnection:
        folder = self._open.enter_context(self.store.scratch())
        settings = {"memory_limit": MEMORY, "temp_directory": str(folder / "spill")}
        return self._open.enter_context(open_engine("UTC", preserve_insertion_order="false", **settings))

    def rows(self, table: TableSpec) -> "LookupRows":
        if table.lookup not in self._tables:
            self._tables[table.lookup] = LookupRows(self, table, f"lookup{len(self._tables)}")
        return self._tables[table.lookup]

    def close(self) -> None:
        self._open.close()

    @contextmanager
    def holding(self, name: str, rows: pa.Table | pa.RecordBatchReader) -> Iterator[None]:
        self.engine.register(name, rows)
        try:
            yield
        finally:
            self.engine.unregister(name)

    def query(self, text: str, *parameters: object) -> pa.Table:
        try:
            return self.engine.execute(text, parameters).to_arrow_table()
        except duckdb.IOException as error:
            raise RetryableError(
                f"A lookup could not spill to disk ({error}). Free some space, and run again."
            ) from None
        except duckdb.OutOfMemoryException:
            raise DataError(
                f"A lookup does not fit its {MEMORY} of memory and the free disk. Look up fewer or smaller columns, "
                "or free some space."
            ) from None


class LookupRows:
    """The fragments of one lookup that have been asked for. In SQL, values go by position, as v0, v1 and so on."""

    def __init__(self, database: LookupDatabase, table: TableSpec, name: str) -> None:
        self.database, self.table, self.name = database, table, name
        self.keys = key_names(len(table.keys))
        self.values = [f"v{index}" for index in range(len(table.values))]
        self._drops: list[Drop] = []
        self._loaded: set[tuple[str, str]] = set()
        self._bytes = self._rows = 0
        with database.holding("fresh", self._renamed(stored_schema(table).empty_table(), 0)):
            database.query(f"CREATE TABLE {name} AS FROM fresh")

    @property
    def row_bytes(self) -> int:
        return self._bytes // max(self._rows, 1) + 1

    def load(self, fragments: Iterable[tuple[Drop, list[str]]]) -> None:
        """Adds the named fragments of each drop, unless they are there."""
        for rows in coalesced(self._read(fragments), _LOADED_AT_ONCE):
            with self.database.holding("fresh", rows):
                self.database.query(f"INSERT INTO {self.name} FROM fresh")

    def conflicts(self, relation: str) -> list[Conflict]:
        """The first conflict of each drop with itself, or with one that was loaded before it, among some rows."""
        group = ", ".join([*self.keys, TIME])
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
        return [
            Conflict(self._key(row), self._drops[row["first_file"]], row["first_row"], self._drops[row[FILE]], row[ROW])
            for row in found.to_pylist()
        ]

    def _key(self, row: dict[str, object]) -> str:
        """A row's key and time in words."""
        table = self.table
        pairs = [(name, row[key]) for name, key in zip(table.keys, self.keys, strict=True)]
        if table.times:
            pairs.append((table.times.column, pa.scalar(row[TIME], TIMESTAMP).as_py()))
        shown = ((table.columns[name].from_[0], repr(v) if isinstance(v, str | bytes) else str(v)) for name, v in pairs)
        return ", ".join(f"{name} {text[:80]}" for name, text in shown)

    def _read(self, fragments: Iterable[tuple[Drop, list[str]]]) -> Iterator[pa.Table]:
        for drop, names in fragments:
            if not (missing := [name for name in names if (drop.id, name) not in self._loaded]):
                continue
            self._drops.append(drop)
            self._loaded.update((drop.id, name) for name in missing)
            self._bytes += sum(drop.spans[name].bytes for name in missing)
            self._rows += sum(drop.fragments[name].rows for name in missing)
            for rows in read_stored(self.database.store, drop.batches_of(missing)):
                yield self._renamed(rows, len(self._drops) - 1)

    def _renamed(self, rows: pa.Table, drop: int) -> pa.Table:
        return with_drop(rows.rename_columns(dict(zip(self.table.values, self.values, strict=True))), drop)
