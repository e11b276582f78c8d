"""Puts a partition's rows in their canonical order, and cuts them into parts.

Rows are ordered by split and then by hash, so the source's order changes nothing and shards come mixed.
A part holds the rows whose hashes share a prefix. It fits in memory, and a changed row changes one part.
"""

import hashlib
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardline.columns.arrays import combined, is_bytes, value_bytes
from shardline.columns.hashing import ORDER_SEED, row_hashes
from shardline.columns.schema import FILE, HASH, SPLIT, staged_schema
from shardline.columns.spill import SpillBuffer
from shardline.formats.digest import digest
from shardline.formats.manifest import SPLITS
from shardline.ingest.stage.repeats import RepeatedRows
from shardline.spec import Spec
from shardline.store.records import Part

PART_BYTES = 32 * 2**20


class PartSorter:
    """Collects a partition's rows, and gives them back in order, a part at a time."""

    def __init__(self, spec: Spec, most_bytes: int, file: Path, repeats: RepeatedRows) -> None:
        """`most_bytes` is an upper bound on the `table_bytes` of all rows to come. `repeats` is shown each part."""
        self._repeats = repeats
        self._columns = list(spec.columns)
        self._file_sizes = spec.file_sizes
        self._schema = staged_schema(spec.columns)
        self._kinds = {name: column.settings("type", "shape") for name, column in spec.columns.items()}
        self._bits = _prefix_bits(most_bytes)
        traced = self._schema.append(pa.field(HASH, pa.uint64())).append(pa.field(FILE, pa.int32()))
        self._buffer: SpillBuffer[int] = SpillBuffer(file, traced, compressed=False)
        self._bytes = 0
        self._training = 0
        self.rows = 0

    def add(self, table: pa.Table) -> None:
        drops, table = table[FILE], table.select(self._schema.names).cast(self._schema, safe=False)
        hashes = row_hashes(table, self._columns, ORDER_SEED)
        self.rows += len(table)
        self._bytes += table_bytes(table, self._file_sizes)
        self._training += int(hashes[table[SPLIT].to_numpy() == 0].sum())
        prefixes = ((hashes >> np.uint64(32)) >> np.uint64(32 - self._bits)).astype(np.int64)
        table = table.append_column(HASH, pa.array(hashes)).append_column(FILE, drops)
        self._buffer.scatter(table, prefixes, range(2**self._bits))

    @property
    def training(self) -> str:
        """A fingerprint of the training rows."""
        return digest(self._training % 2**64)

    def parts(self) -> Iterator[tuple[Part, pa.Table]]:
        self._buffer.close()
        step = 2 ** max(self._bits - _prefix_bits(self._bytes), 0)
        for first in range(0, 2**self._bits, step):
            table = self._buffer.table(*range(first, first + step))
            if not len(table):
                continue
            hashes, splits = table[HASH].to_numpy(), table[SPLIT].to_numpy()
            order = np.argsort(hashes)
            self._repeats.see(hashes[order], table[FILE].to_numpy()[order])
            order = order[np.argsort(splits[order], kind="stable")]
            table = table.drop_columns([HASH, FILE]).take(order)
            counts = {name: int(n) for name, n in zip(SPLITS, np.bincount(splits), strict=False) if n}
            fingerprint = digest(self._kinds, counts, hashlib.sha256(hashes[order].astype("<u8")).hexdigest())
            yield Part(fingerprint=fingerprint, splits=counts, bytes=table_bytes(table, self._file_sizes)), table


def table_bytes(table: pa.Table, file_sizes: Iterable[str]) -> int:
    """The size of the values and of the files that they point to."""
    files = sum(pc.sum(table[name]).as_py() or 0 for name in file_sizes)
    return files + sum(value_bytes(combined(table[name])) for name in table.column_names if not name.startswith("__"))


def write_part(table: pa.Table, file: Path) -> None:
    texts = [field.name for field in table.schema if is_bytes(field.type)]
    pq.write_table(
        table,
        file,
        compression="zstd",
        use_dictionary=texts,
        write_statistics=False,
        write_page_checksum=True,
    )


def _prefix_bits(size: int) -> int:
    return math.ceil(math.log2(max(size / PART_BYTES, 1)))
