"""Reads and copies a Parquet file in batches of bounded size, however well its values compress."""

import os
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, pairwise
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from shardline.columns.arrow_types import plain_schema, plain_table
from shardline.columns.cell_edits import CellEditor, edited_table
from shardline.columns.spill import BATCH_ROWS, coalesced
from shardline.errors import DataError
from shardline.groups import in_groups

_BATCH_BYTES = 32 * 2**20
_BATCH_ROWS = 131_072
_SHARED_PREFIX_BYTES = 2**16  # a guess, since nothing tells how long the values are that DELTA_BYTE_ARRAY stands for


def open_parquet(file: Path | BinaryIO, **options: object) -> pq.ParquetFile:
    # In nanoseconds, which are Arrow's default, an INT96 time after 2262 wraps around.
    return pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False, coerce_int96_timestamp_unit="us", **options)


@contextmanager
def refusing_parquet() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if getattr(error, "errno", None) or isinstance(error, MemoryError):  # the machine's fault, not the file's
            raise
        cause = " ".join(str(error).split()).rstrip(".")
        raise DataError(f"it cannot be read as Parquet ({cause}). Deliver it again, or check `kind`.") from None


def bounded_tables(
    file: Path | BinaryIO, parquet: pq.ParquetFile, names: Sequence[str], groups: range | None = None
) -> Iterator[pa.Table]:
    """The columns `names` of some row groups, or of all. `parquet` is the opened `file`."""
    tables = _batches(file, parquet, names, range(parquet.num_row_groups) if groups is None else groups)
    # A batch is cut for the worst case, and most turn out far smaller.
    for held in in_groups(tables, _weight, _BATCH_ROWS, _BATCH_BYTES):
        yield pa.concat_tables(held)


def int96_columns(parquet: pq.ParquetFile) -> set[str]:
    """Their dotted names, unless they lie in a list."""
    leaves = map(parquet.schema.column, range(len(parquet.schema)))
    return {leaf.path for leaf in leaves if leaf.physical_type == "INT96" and not leaf.max_repetition_level}


def value_bytes(group: pq.RowGroupMetaData) -> int:
    """About how much memory a row group takes once it is read, unless it repeats long values."""
    return group.total_byte_size + 8 * sum(group.column(index).num_values for index in range(group.num_columns))


def _batches(file: Path | BinaryIO, parquet: pq.ParquetFile, names: Sequence[str], groups: range) -> Iterator[pa.Table]:
    leaves = _leaves(parquet, set(names))
    encoded = open_parquet(file, metadata=parquet.metadata, read_dictionary=leaves)
    most = {group: _most_bytes(encoded, group, leaves) for group in groups}
    # Arrow cannot join the dictionaries of several row groups within a list or a struct.
    is_apart = any("dictionary<" in str(kind) for kind in parquet.schema_arrow.types if kind.num_fields)
    for run in in_groups(groups, most.__getitem__, 1 if is_apart else len(groups), _BATCH_BYTES):
        rows = sum(parquet.metadata.row_group(group).num_rows for group in run)
        step = max(1, min(_BATCH_ROWS, _BATCH_BYTES * rows // max(sum(most[group] for group in run), 1)))
        for batch in parquet.iter_batches(step, run, names, use_threads=False):
            batch.validate(full=True)  # the reader does not check that text is UTF-8
            yield plain_table(pa.Table.from_batches([batch]).select(names))


def _weight(table: pa.Table) -> int:
    """Its bytes, or its rows' share of a full batch if that is more."""
    return max(table.nbytes, len(table) * _BATCH_BYTES // _BATCH_ROWS)


def _leaves(parquet: pq.ParquetFile, names: Collection[str]) -> list[int]:
    """The indices of the file's leaf columns that hold text or bytes of these columns."""
    schema, found = parquet.schema, []
    for index in range(len(schema)):
        leaf = schema.column(index)
        parts = leaf.path.split(".")
        if "BYTE_ARRAY" in leaf.physical_type and any(".".join(parts[: n + 1]) in names for n in range(len(parts))):
            found.append(index)
    return found


def _most_bytes(parquet: pq.ParquetFile, group: int, leaves: list[int]) -> int:
    """A row group's size if each row had every dictionary's longest value. `leaves` must read as dictionaries."""
    metadata = parquet.metadata.row_group(group)
    size = value_bytes(metadata)
    for index in leaves:
        chunk = metadata.column(index)
        if chunk.physical_type != "BYTE_ARRAY":
            size += chunk.num_values * parquet.schema.column(index).length
        elif "DELTA_BYTE_ARRAY" in chunk.encodings:
            size += chunk.num_values * min(_SHARED_PREFIX_BYTES, chunk.total_uncompressed_size)
        elif "DICTIONARY" in str(chunk.encodings):
            bound = chunk.num_values * chunk.total_uncompressed_size
            is_small = bound * len(leaves) <= _BATCH_BYTES  # and so not worth a look
            size += bound if is_small else chunk.num_values * _longest_entry(parquet, group, index)
    return size


def _longest_entry(parquet: pq.ParquetFile, group: int, leaf: int) -> int:
    """The first value of a column that is read as a dictionary brings the whole dictionary along."""
    for batch in parquet.reader.iter_batches(256, [group], [leaf], use_threads=False):
        values = batch[0]
        while isinstance(values.type, pa.BaseExtensionType) or pa.types.is_nested(values.type):
            values = _inner(values)
        values = values.dictionary if pa.types.is_dictionary(values.type) else values
        if str(values.type).endswith(("string", "binary")) and (longest := pc.max(pc.binary_length(values)).as_py()):
            return longest
    return 0


def _inner(values: pa.Array) -> pa.Array:
    if isinstance(values.type, pa.BaseExtensionType):
        return values.storage
    return values.field(0) if pa.types.is_struct(values.type) else values.values


# Copies a Parquet file without some rows, and with all its columns.

_READ_ROWS = 8192


def write_parquet_without(file: Path, rows: NDArray[np.int64], target: Path) -> None:
    with refusing_parquet(), open_parquet(file) as parquet:
        _write(_other_rows(parquet, rows), parquet, None, target)


def edit_parquet(file: Path, editor: CellEditor, target: Path) -> None:
    with refusing_parquet(), open_parquet(file) as parquet:
        metadata = {key: editor.edited(None, value) for key, value in (parquet.schema_arrow.metadata or {}).items()}
        tables = (edited_table(table, editor) for table in _other_rows(parquet, np.zeros(0, np.int64)))
        if target == Path(os.devnull):
            deque(tables, 0)
        else:
            _write(tables, parquet, metadata, target)


def has_unused_entries(file: Path) -> bool:
    """Whether a dictionary has a value that no row has, as after pandas has written some rows of a categorical."""

    def is_in(values: pa.Array) -> bool:
        if pa.types.is_dictionary(values.type):
            return len(values.dictionary) > pc.count_distinct(values.indices).as_py()
        return True  # nested, and rare enough to be written anew

    with refusing_parquet(), open_parquet(file) as parquet:
        names = [field.name for field in parquet.schema_arrow if "dictionary<" in str(field.type)]
        groups = (
            parquet.read_row_group(at, names, use_threads=False) for at in range(parquet.num_row_groups if names else 0)
        )
        return any(is_in(chunk) for table in groups for column in table.columns for chunk in column.chunks)


def _write(tables: Iterator[pa.Table], like: pq.ParquetFile, metadata: dict[bytes, bytes] | None, target: Path) -> None:
    # A dictionary would keep the values of the rows that are gone.
    plain, int96 = plain_schema(like.schema_arrow), int96_columns(like)
    schema = pa.schema([_zoned(field, field.name, int96).with_nullable(True) for field in plain], metadata)
    with pq.ParquetWriter(target, schema, compression="zstd") as writer:
        group_rows = min(like.metadata.num_rows // max(like.num_row_groups, 1) + 1, BATCH_ROWS)
        for table in coalesced(tables, group_rows):
            writer.write_table(table.cast(schema), group_rows)


def _other_rows(parquet: pq.ParquetFile, rows: NDArray[np.int64]) -> Iterator[pa.Table]:
    """In slices, which every type of column allows."""
    first = 1
    groups = (parquet.iter_batches(_READ_ROWS, [group], use_threads=False) for group in range(parquet.num_row_groups))
    for batch in chain.from_iterable(groups):
        table = plain_table(pa.Table.from_batches([batch]))
        table = pa.table(table.columns, schema=pa.schema(field.with_nullable(True) for field in table.schema))
        gone = rows[(rows >= first) & (rows < first + len(table))] - first
        yield from (table[last + 1 : stop] for last, stop in pairwise([-1, *gone.tolist(), len(table)]))
        first += len(table)


def _zoned(field: pa.Field, path: str, int96: Collection[str]) -> pa.Field:
    """States that INT96 times are in UTC, as they are read, since they are written in today's form."""
    if pa.types.is_struct(field.type):
        return field.with_type(pa.struct(_zoned(inner, f"{path}.{inner.name}", int96) for inner in field.type))
    return field.with_type(pa.timestamp("us", "UTC")) if path in int96 else field
