"""Collects rejected rows, as text, each with its origin and reason."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardline.columns.arrays import Mask, combined
from shardline.columns.schema import FILE, REASON, ROW, VALUE, first_fault
from shardline.columns.texts import as_text
from shardline.store import Store
from shardline.store.records import BLOCKING


class Quarantine:
    def __init__(self, columns: Sequence[str], drops: Sequence[str], file: Path) -> None:
        """A row's FILE column is an index into `drops`. Rows without that column come from the first drop."""
        self._columns = [REASON, VALUE, *columns]
        self._drops = pa.array(drops, pa.string())
        self._file = file
        self._writer: pq.ParquetWriter | None = None
        self.reasons: Counter[str] = Counter()
        self.example: str | None = None

    @property
    def rows(self) -> int:
        return self.reasons.total()

    def take(self, table: pa.Table) -> pa.Table:
        """Keeps the rows that have a reason, and returns the others."""
        if table[REASON].null_count == len(table):
            return table
        bad = table.filter(table[REASON].is_valid())
        files = self._drops.take(bad[FILE] if FILE in bad.column_names else [0] * len(bad))
        rows = pa.table({FILE: files, ROW: bad[ROW]} | {name: as_text(combined(bad[name])) for name in self._columns})
        self._writer = self._writer or pq.ParquetWriter(self._file, rows.schema, compression="zstd")
        self._writer.write_table(rows)
        self.reasons.update({n["values"]: n["counts"] for n in bad[REASON].value_counts().to_pylist()})
        # The example is for `max_quarantined`, which does not count the rows that block.
        if not self.example:
            first = pc.index(pc.match_substring_regex(bad[REASON], BLOCKING), False).as_py()
            self.example = f"{files[first]} {first_fault(bad[first:])}" if first >= 0 else None
        return table.filter(table[REASON].is_null())

    def save(self, store: Store, path: str) -> list[str]:
        """Returns the files that it stored: one, or none if no row was rejected."""
        if not self._writer:
            return []
        self._writer.close()
        store.put(path, self._file)
        return [path]


def join_quarantines(store: Store, files: Sequence[str], path: str) -> None:
    """Stores the rows of several work items' files as one."""
    if not files:
        return
    with store.scratch() as scratch:
        with store.open(files[0]) as first:
            schema = pq.read_schema(first)
        with pq.ParquetWriter(scratch / "joined", schema, compression="zstd") as writer:
            for name in files:
                with store.open(name) as file:
                    for batch in pq.ParquetFile(file).iter_batches():
                        writer.write_batch(batch)
        store.put(path, scratch / "joined")


def quarantined_values(store: Store, path: str, column: str) -> dict[str, int]:
    """How often a column has each value, among the rows that are not in the quarantine for that very value."""
    with store.open(path) as file:
        rows = pq.ParquetFile(file).read([VALUE, column])
    values = rows[column].filter(pc.not_equal(rows[VALUE], rows[column]).fill_null(True)).drop_null()
    return {entry["values"]: entry["counts"] for entry in values.value_counts().to_pylist()}


class Failure(NamedTuple):
    """Rows that go to quarantine for one reason."""

    reason: str
    rows: Mask
    column: str
    """The column whose value the quarantine shows as the cause."""
