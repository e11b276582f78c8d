"""Puts a partition's rows in their canonical order, and cuts them into parts.

Rows are ordered by split and then by hash, so the source's order changes nothing and shards come mixed.
A part holds the rows whose hashes share a prefix. It fits in memory, and a changed row changes one part.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from shardline.columns.arrays import combined, is_bytes, value_bytes
from shardline.columns.hashing import ORDER_SEED, Hashes, row_hashes
from shardline.columns.schema import FILE, HASH, SPLIT, staged_schema, with_column
from shardline.columns.spill import SpillBuffer
from shardline.formats import paths
from shardline.formats.digest import digest
from shardline.formats.manifest import SPLITS
from shardline.ingest.stage.splits import STAGED_SPLITS
from shardline.profiles.stored import save_profile
from shardline.spec import Column, Spec
from shardline.spec.windows import GAP
from shardline.store import Store
from shardline.store.records import Part, Record, Repeat

# Finds two drops that bring a partition the same rows, although their contents differ.


class RepeatTally(Record):
    """What one part showed: for each drop its rows and its distinct ones, and the rows that two drops share."""

    rows: list[int]
    distinct: list[int]
    shared: list[tuple[int, int, int]]


class RepeatedRows:
    def __init__(self, drops: list[str]) -> None:
        self._drops = drops
        self._rows = np.zeros(len(drops), np.int64)
        self._distinct = np.zeros(len(drops), np.int64)
        self._shared: Counter[tuple[int, int]] = Counter()

    def see(self, hashes: NDArray[np.uint64], drops: NDArray[np.integer]) -> None:
        """Takes ascending row hashes, each with the index of its drop. Equal hashes must come in one call."""
        if len(self._drops) < 2:
            return
        same = hashes[1:] == hashes[:-1]
        repeated = np.append(same, False) | np.append(False, same)
        pairs = np.unique(np.stack([hashes[repeated], drops[repeated].astype(np.uint64)], axis=1), axis=0)
        owners = pairs[:, 1].astype(np.int64)
        self._rows += np.bincount(drops, minlength=len(self._drops))
        self._distinct += np.bincount(np.append(drops[~repeated], owners), minlength=len(self._drops))
        shared = np.flatnonzero(pairs[1:, 0] == pairs[:-1, 0])
        self._shared.update(zip(owners[shared].tolist(), owners[shared + 1].tolist(), strict=True))

    @property
    def tally(self) -> RepeatTally:
        shared = [(*pair, count) for pair, count in self._shared.items()]
        return RepeatTally(rows=self._rows.tolist(), distinct=self._distinct.tolist(), shared=shared)

    def add(self, tally: RepeatTally) -> None:
        self._rows += tally.rows
        self._distinct += tally.distinct
        self._shared.update({(first, second): count for first, second, count in tally.shared})

    def most_shared(self) -> list[Repeat]:
        rows, distinct = self._rows.tolist(), self._distinct.tolist()
        shared, partners = Counter[int](), dict[int, int]()
        for pair, count in sorted(self._shared.items(), key=lambda item: (-item[1], item[0])):
            for one, other in (pair[::-1], pair):
                shared[one] += count
                partners.setdefault(one, other)
        all_rows, all_distinct = sum(rows), sum(distinct)
        return [
            Repeat(
                drops=(self._drops[one], self._drops[partners[one]]),
                shared=min(count, distinct[one]),
                rows=(rows[one], all_rows - rows[one]),
                distinct=(distinct[one], all_distinct - distinct[one]),
            )
            for one, count in shared.most_common()
        ]


PART_BYTES = 32 * 2**20
_DICTIONARY_BYTES = 2**22  # a column with more distinct values is written plainly
_SAMPLED_VALUES = 1024
_MOST_BITS = 12


class PartSorter:
    """Collects rows by the first `bits` bits of their hash."""

    def __init__(self, spec: Spec, most_rows: int, file: Path) -> None:
        """`most_rows` are those of the whole partition."""
        self._columns = list(spec.columns)
        self._file_sizes = spec.file_sizes
        self._schema = staged_schema(spec.columns)
        self._most_rows = most_rows
        self.bits = 0
        traced = self._schema.append(pa.field(HASH, pa.uint64())).append(pa.field(FILE, pa.int32()))
        self.buffer: SpillBuffer[int] = SpillBuffer(file, traced, compressed=False)
        self.rows = self.gap = self.bytes = 0
        self.training = 0
        """The sum of the training rows' hashes."""

    def add(self, table: pa.Table) -> None:
        drops, table = table[FILE], table.select(self._schema.names).cast(self._schema, safe=False)
        hashes = row_hashes(table, self._columns, ORDER_SEED)
        gap = int((table[SPLIT].to_numpy() == len(SPLITS)).sum())
        self.bytes += table_bytes(table, self._file_sizes)
        if len(table) and not self.rows + self.gap:
            # The partition's size is not known yet. If this falls short, each part only has more rows to pass over.
            self.bits = min(prefix_bits(self.bytes * self._most_rows // len(table) * 5 // 4), _MOST_BITS)
        self.rows, self.gap = self.rows + len(table) - gap, self.gap + gap
        self.training = (self.training + int(hashes[table[SPLIT].to_numpy() == 0].sum())) % 2**64
        table = table.append_column(HASH, pa.array(hashes)).append_column(FILE, drops)
        self.buffer.scatter(table, _prefixes(hashes, self.bits), range(2**self.bits))

    def parts(self) -> Iterator[pa.Table]:
        """Each part's rows, if these are all of a partition."""
        self.buffer.close()
        bits = prefix_bits(self.bytes)
        for prefix in range(2**bits):
            found = (table for key in keys_with_prefix(prefix, bits, self.bits) for table in self.buffer.read(key))
            if tables := [rows for table in found if len(rows := rows_with_prefix(table, prefix, bits))]:
                yield pa.concat_tables(tables)


def keys_with_prefix(prefix: int, bits: int, key_bits: int) -> range:
    """The keys of a sorter under which hashes with a prefix of so many bits may lie."""
    return range(prefix << key_bits >> bits, ((((prefix + 1) << key_bits) - 1) >> bits) + 1)


def rows_with_prefix(table: pa.Table, prefix: int, bits: int) -> pa.Table:
    wanted = _prefixes(table[HASH].to_numpy(), bits) == prefix
    return table if wanted.all() else table.filter(wanted)


def store_part(
    store: Store,
    spec: Spec,
    counted: Mapping[str, Column],
    table: pa.Table,
    repeats: RepeatedRows,
    scratch: Path,
    located: Callable[[pa.Table], pa.Table] = lambda table: table,
) -> Part:
    """Orders one part's rows from a `PartSorter`, and stores them with their profile. `repeats` is shown them."""
    hashes, splits = table[HASH].to_numpy(), table[SPLIT].to_numpy()
    order = np.argsort(hashes)
    repeats.see(hashes[order], table[FILE].to_numpy()[order])
    order = order[np.argsort(splits[order], kind="stable")]
    table = table.drop_columns([HASH, FILE])
    in_gap = splits == len(SPLITS)
    size = table_bytes(table.filter(~in_gap) if in_gap.any() else table, spec.file_sizes)
    # A dictionary would bring the values of the gap's rows into the file.
    coded = [] if in_gap.any() else [name for name, column in counted.items() if not column.tokenize]
    table = _with_dictionaries(table, coded).take(order)
    kinds = {name: column.settings("type", "shape") for name, column in spec.columns.items()}
    counts = {name: int(n) for name, n in zip(STAGED_SPLITS, np.bincount(splits), strict=False) if n}
    fingerprint = digest(kinds, counts, hashlib.sha256(hashes[order].astype("<u8")).hexdigest())
    gap = counts.pop(GAP, 0)
    written = table.slice(0, len(table) - gap)
    part = Part(fingerprint=fingerprint, splits=counts, gap=gap, bytes=size)
    _write_part(located(written), scratch / "part")
    store.put(paths.part(fingerprint), scratch / "part")
    save_profile(store, part, table, counted)
    return part


def _with_dictionaries(table: pa.Table, columns: Iterable[str]) -> pa.Table:
    """Text as codes is quicker to order, to count and to write."""
    for name in columns:
        if pa.types.is_string(table[name].type):
            table = with_column(table, name, table[name].dictionary_encode())
    return table


def table_bytes(table: pa.Table, file_sizes: Iterable[str]) -> int:
    """The size of the values and of the files that they point to."""
    files = sum(pc.sum(table[name]).as_py() or 0 for name in file_sizes)
    columns = (table[name] for name in table.column_names if not name.startswith("__"))
    return files + sum(value_bytes(chunk) for column in columns for chunk in column.chunks)


def _write_part(table: pa.Table, file: Path) -> None:
    """Each column is encoded as its first values suggest. A dictionary that overflows has only cost time."""
    repeating, encodings = [], {}
    for name, values in zip(table.column_names, table.columns, strict=True):
        leaf = f"{name}.list.element" if pa.types.is_list(values.type) else name
        some = combined(values[:_SAMPLED_VALUES])
        some = (some.flatten() if pa.types.is_list(some.type) else some)[:_SAMPLED_VALUES]
        if pa.types.is_integer(values.type):
            encodings[name] = "DELTA_BINARY_PACKED"
        elif pa.types.is_dictionary(some.type):
            repeating.append(leaf)
        elif is_bytes(some.type) or pa.types.is_floating(some.type):
            if len(some.unique()) <= 0.9 * len(some):
                repeating.append(leaf)
            elif pa.types.is_floating(some.type):
                encodings[leaf] = "BYTE_STREAM_SPLIT"
    pq.write_table(
        table,
        file,
        compression="zstd",
        use_dictionary=repeating,
        dictionary_pagesize_limit=_DICTIONARY_BYTES,
        column_encoding=encodings,
        write_statistics=False,
        store_schema=False,  # so that a dictionary is read as text
        write_page_checksum=True,
        write_batch_size=2**14,
    )


def _prefixes(hashes: Hashes, bits: int) -> NDArray[np.int64]:
    return ((hashes >> np.uint64(32)) >> np.uint64(32 - bits)).astype(np.int64)


def prefix_bits(size: int) -> int:
    """How many bits of the hash tell the parts of a partition of this size apart."""
    return math.ceil(math.log2(max(size / PART_BYTES, 1)))
